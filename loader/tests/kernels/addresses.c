/* Reports its arguments, and the address of its scratch memory. */
void addresses(const long long *arguments, long long task, void *scratch) {
    volatile long long *report = (long long *)arguments[0];
    for (int index = 0; index < 5; index++) report[index] = arguments[index];
    report[5] = (long long)scratch;
}
