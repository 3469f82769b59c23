#!/bin/bash
set -eu
"${0%/*}/musl-dynamic"
"${0%/*}/musl-static"
