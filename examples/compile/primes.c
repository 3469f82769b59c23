#include <stdio.h>

#define LIMIT 1000000

int main(void) {
    static char composite[LIMIT];
    int count = 0;
    for (long long number = 2; number < LIMIT; number++) {
        if (composite[number])
            continue;
        count++;
        for (long long multiple = number * number; multiple < LIMIT; multiple += number)
            composite[multiple] = 1;
    }
    printf("%d primes below %d\n", count, LIMIT);
}
