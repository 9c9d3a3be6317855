# Completion of `caravan` for fish. The program lists the words, or fails where the word is a path.

function __caravan_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' $HOME/ -- $words[1])
    $program --complete $words[2..] "$typed" 2>/dev/null
end

complete --command caravan --no-files --arguments '(__caravan_complete)'
complete --command caravan --force-files --condition 'not __caravan_complete >/dev/null'
