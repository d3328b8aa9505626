/* Counts the visits to each task, which take very different times. */
void visit(const long long *arguments, long long task, void *scratch) {
    for (volatile long long wait = 0; wait < (task % 7 == 0 ? 2000 : 0); wait++) {}
    ((float *)arguments[0])[task] += 1;
}
