#!/bin/sh
# run_pytest.sh FILE: runs a test file of this folder for CTest, to which exit status 77 means a skip.
cd "$(dirname "$0")" || exit
if ! python3 -c 'import anthropic, jsonschema, openai, pytest, yaml' 2>/dev/null; then
  echo "skipped: the packages of tests/requirements.txt are missing; scripts/test installs them"
  exit 77
fi
exec python3 -B -m pytest -q -p no:cacheprovider "$1"
