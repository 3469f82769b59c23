#!/bin/sh
echo "$*" >>entries
cat -n entries
