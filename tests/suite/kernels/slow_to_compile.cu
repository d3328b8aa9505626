// Keeps a compiler busy for some tenths of a second.
extern "C" __attribute__((global)) void entry(float *data) {
#pragma unroll
    for (int index = 0; index < 200; index++) data[index * 7] = data[index] / data[index + 3];
}
