#!/bin/bash
set -eu
/usr/bin/python3 "${0%/*}/library.py"
