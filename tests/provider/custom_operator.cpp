// A library of custom operators for ONNX Runtime, with test.Reverse for vectors of float32.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <algorithm>

static void reverse(const Ort::Custom::Tensor<float> &input, Ort::Custom::Tensor<float> &output) {
    const float *start = input.Data();
    std::reverse_copy(start, start + input.NumberOfElement(), output.Allocate(input.Shape()));
}

extern "C" OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const uint32_t oldest_release = 23;
    Ort::InitApi(base->GetApi(oldest_release));
    static auto *custom = Ort::Custom::CreateLiteCustomOp("Reverse", "CPUExecutionProvider", reverse);
    custom->version = oldest_release;
    static Ort::CustomOpDomain domain("test");
    domain.Add(custom);
    return Ort::GetApi().AddCustomOpDomain(options, domain);
}
