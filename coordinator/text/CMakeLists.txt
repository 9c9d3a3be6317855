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
    chat/chat_request.cc
    chat/conversation.cc
    chat/families.cc
    chat/k2_horizon.cc
    chat/kimi_k2.cc
    chat/kimi_k3_prompt.cc
    chat/template_format.cc
    chat/template_renderer.cc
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
    probe/atoms.cc
    probe/learn_calls.cc
    probe/learn_conventions.cc
    probe/learn_reasoning.cc
    probe/learned_template.cc
    probe/round_trip.cc
    probe/template_sampler.cc
    python_format.cc
    reply/argument_rules.cc
    reply/call_writer.cc
    reply/element_reader.cc
    reply/grammar_writer.cc
    reply/kimi_k3_grammar.cc
    reply/kimi_k3_markup.cc
    reply/kimi_k3_parser.cc
    reply/marker.cc
    reply/reply_compiler.cc
    reply/reply_format.cc
    reply/reply_syntax.cc
    reply/tagged_format.cc
    reply/tagged_grammar.cc
    reply/tagged_parser.cc
    reply_parser.cc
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
set_source_files_properties(reply/argument_rules.cc reply/kimi_k3_grammar.cc reply/tagged_grammar.cc
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
