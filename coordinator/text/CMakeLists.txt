find_package(absl REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

caravan_library(text
  SOURCES
    bpe/bpe_tokenizer.cc
    bpe/gguf_keys.cc
    bpe/gguf_vocabulary.cc
    bpe/json_vocabulary.cc
    bpe/merger.cc
    bpe/splitter.cc
    bpe/tiktoken_vocabulary.cc
    bpe/vocabulary.cc
    chat/call_writer.cc
    chat/chat_request.cc
    chat/conversation.cc
    chat/k2_horizon.cc
    chat/kimi_k2.cc
    chat/kimi_k3_prompt.cc
    chat/kimi_k3_reply.cc
    chat/reply_grammar.cc
    chat/reply_rules.cc
    chat/reply_syntax.cc
    chat/tagged_reply.cc
    chat/template_format.cc
    chat/template_variables.cc
    chat_format.cc
    grammar/automaton.cc
    grammar/formats.cc
    grammar/grammar.cc
    grammar/grammar_constraint.cc
    grammar/json_rules.cc
    grammar/lexeme.cc
    grammar/matcher.cc
    grammar/numbers.cc
    grammar/regex.cc
    grammar/regex_syntax.cc
    grammar/schema.cc
    grammar/schema_keywords.cc
    grammar/token_index.cc
    jinja/failure.cc
    jinja/filters.cc
    jinja/interpreter.cc
    jinja/json.cc
    jinja/lexer.cc
    jinja/methods.cc
    jinja/operators.cc
    jinja/parser.cc
    jinja/predicates.cc
    jinja/template.cc
    jinja/value.cc
    marked_text.cc
    output_decoder.cc
    python_format.cc
    request_json.cc
    stop_strings.cc
    text_files.cc
    text_model.cc
    tokenize_request.cc
    tokenizer.cc
    utf8.cc
  USES caravan_base nlohmann_json::nlohmann_json
  PRIVATE_USES caravan_model absl::cord absl::flat_hash_map absl::strings PkgConfig::PCRE2 PkgConfig::UTF8PROC
)
# GCC 12 takes the members that a nested designated initializer leaves to their defaults for uninitialized.
set_source_files_properties(chat/reply_grammar.cc PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
