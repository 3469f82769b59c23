# Six compilations of the benchmark's own guest, each linked.
SOURCE := $(dir $(lastword $(MAKEFILE_LIST)))linux.c
PROGRAMS := $(addprefix copy,1 2 3 4 5 6)

all: $(PROGRAMS)

copy%: copy%.o
	gcc $< -o $@

copy%.o: $(SOURCE)
	gcc -O2 -c $< -o $@
