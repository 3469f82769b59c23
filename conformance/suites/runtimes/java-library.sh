#!/bin/bash
# javac, and the JVM's channels, mappings, locks, children and handling of faults.
set -eu
javac -d . "${0%/*}/Library.java"
java -Xmx128m Library
