# shellcheck shell=bash
# Completion of `caravan` for bash. The program lists the words, or fails where the word is a path.

_caravan() {
  local lines
  COMPREPLY=()
  if ! lines=$("${1/#\~\//$HOME/}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); then
    compopt -o default
  elif [[ -n $lines ]]; then
    mapfile -t COMPREPLY < <(cut -f1 <<<"$lines")
  fi
}

complete -F _caravan caravan
