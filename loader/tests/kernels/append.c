/* Writes a list, followed by its own length. */
#ifndef LENGTH
#define LENGTH arguments[2]
#endif

void append(const long long *arguments, long long task, void *scratch) {
    const volatile float *list = (const float *)arguments[0];
    float *longer = (float *)arguments[1];
    for (long long index = 0; index < LENGTH; index++) longer[index] = list[index];
    longer[LENGTH] = LENGTH;
}
