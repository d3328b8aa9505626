// Runs one matrix instruction on registers that the test lays out.
typedef _Float16 Operand __attribute__((ext_vector_type(OPERANDS)));
typedef float Sums __attribute__((ext_vector_type(SUMS)));

extern "C" __attribute__((global)) void entry(const float* a, const float* b, float* sums) {
    unsigned lane = __builtin_amdgcn_workitem_id_x();
    Operand left, right;
    Sums result;
    for (int index = 0; index < OPERANDS; index++) {
        left[index] = a[lane * OPERANDS + index];
        right[index] = b[lane * OPERANDS + index];
    }
    for (int index = 0; index < SUMS; index++) result[index] = sums[lane * SUMS + index];
    result = INSTRUCTION;
    for (int index = 0; index < SUMS; index++) sums[lane * SUMS + index] = result[index];
}
