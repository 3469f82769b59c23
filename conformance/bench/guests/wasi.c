// Times one operation of a WASI guest's, on files in the host directory /work.
//
//     wasi OPERATION
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "timing.h"

#define PATH "/work/wasi-data"
// After this many records, a transfer starts again at the top of the file.
#define RECORDS 4096

static char record[64];
static int file, position;

static void make_file(void) {
    MUST((file = open(PATH, O_RDWR | O_CREAT, 0644)) != -1);
    for (position = 0; position < RECORDS; position++)
        MUST(write(file, record, sizeof record) == sizeof record);
}

static void advance(void) {
    if (position++ % RECORDS == 0)
        MUST(lseek(file, 0, SEEK_SET) == 0);
}

static void write_record(void) {
    advance();
    MUST(write(file, record, sizeof record) == sizeof record);
}

static void read_record(void) {
    advance();
    MUST(read(file, record, sizeof record) == sizeof record);
}

static void open_and_close(void) {
    MUST(close(open(PATH, O_RDONLY)) == 0);
}

static void describe(void) {
    MUST(stat(PATH, &(struct stat){0}) == 0);
}

#define SIDE 96

static int compare(const void *left, const void *right) {
    return (*(const int *)left > *(const int *)right) - (*(const int *)left < *(const int *)right);
}

static void sort_and_multiply(void) {
    static int numbers[SIDE][SIDE];
    static volatile double product[SIDE][SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        numbers[i / SIDE][i % SIDE] = rand();
    qsort(numbers, SIDE * SIDE, sizeof(int), compare);
    for (int i = 0; i < SIDE * SIDE; i++) {
        double sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += (double)numbers[i / SIDE][k] * numbers[k][i % SIDE];
        product[i / SIDE][i % SIDE] = sum;
    }
    MUST(product[0][0] <= product[SIDE - 1][SIDE - 1]);
}

static const struct operation operations[] = {
    {"write", make_file, write_record, REPEATEDLY},   {"read", make_file, read_record, REPEATEDLY},
    {"open", make_file, open_and_close, REPEATEDLY},  {"stat", make_file, describe, REPEATEDLY},
    {"compute", NULL, sort_and_multiply, REPEATEDLY}, {0},
};

int main(int argc, char **argv) {
    return report(operations, argc > 1 ? argv[1] : NULL);
}
