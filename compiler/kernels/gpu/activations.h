// Cheaper activations for results that are about to be rounded to a half type.

// As gelu_f32, with a shorter polynomial that errs by a tenth of a float16's last place.
INLINE float gelu_for_half(float x) {
    float magnitude = absolute_f32(x);
    float sum = fma_f32(-0.00032850428f, magnitude, 0.005922497f);
    sum = fma_f32(sum, magnitude, -0.048648454f);
    sum = fma_f32(sum, magnitude, -0.4633478f);
    sum = fma_f32(sum, magnitude, -1.1497629f);
    float tail = HARDWARE_EXP2(fma_f32(sum, magnitude, -1.0f));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

// The relative error is under 1e-5.
INLINE float sigmoid_for_half(float x) {
    return HARDWARE_RECIPROCAL(1.0f + HARDWARE_EXP2(x * -LOG2_E_F32));
}

#define gelu_f32 gelu_for_half
#define sigmoid_f32 sigmoid_for_half
