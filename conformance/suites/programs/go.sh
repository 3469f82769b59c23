#!/bin/bash
set -eu
"${0%/*}/go-runtime"
