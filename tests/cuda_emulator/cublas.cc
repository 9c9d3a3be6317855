// cuBLASLt's block-scaled product, as its manual describes it. CARAVAN_EMULATE_BLACKWELL may name a fault: the library
// is `absent`, reads its scales in `linear` order, or rounds differently at one batch size (`batch_size`).

#include "kernels/cuda/product/cublas.h"

#include <cublasLt.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

namespace caravan::kernels::cuda {
namespace {

using Attributes = std::map<int, uint64_t>;

struct Layout {
  cudaDataType type;
  uint64_t inner, outer;
  int64_t stride;
};

bool HasFault(std::string_view fault) { return std::getenv("CARAVAN_EMULATE_BLACKWELL") == fault; }

template <class T>
cublasStatus_t Create(T** made) {
  *made = new T;
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t Destroy(T* made) {
  delete made;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t CreateProduct(Attributes** made, cublasComputeType_t compute, cudaDataType_t scale) {
  return compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F ? Create(made) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t CreateLayout(Layout** made, cudaDataType type, uint64_t rows, uint64_t cols, int64_t stride) {
  *made = new Layout{type, rows, cols, stride};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Set(Attributes* attributes, int attribute, const void* value, size_t bytes) {
  std::memcpy(&((*attributes)[attribute] = 0), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool IsSupported(Attributes& product, const Layout& a, const Layout& b, const Layout& d) {
  const auto is_scaled = [&](int mode, int pointer) {
    return product[mode] == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 && product[pointer] != 0 &&
           product[pointer] % 16 == 0;
  };
  return product[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T && product[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N &&
         is_scaled(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) &&
         is_scaled(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) &&
         a.type == CUDA_R_8F_E4M3 && b.type == CUDA_R_8F_E4M3 && d.type == CUDA_R_32F && a.inner == b.inner &&
         d.inner == a.outer && d.outer == b.outer && a.stride % 16 == 0 && b.stride % 16 == 0 && d.stride % 4 == 0;
}

cublasStatus_t Choose(void* /*handle*/, Attributes* product, Layout* a, Layout* b, Layout* /*c*/, Layout* d,
                      Attributes* /*preference*/, int /*wanted*/, cublasLtMatmulHeuristicResult_t* /*results*/,
                      int* found) {
  *found = IsSupported(*product, *a, *b, *d) ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

float Fp8Value(uint8_t code) {
  if ((code & 0x7f) == 0x7f) return NAN;
  const int exponent = code >> 3 & 15;
  const float size = std::ldexp(static_cast<float>((code & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 10);
  return code >= 0x80 ? -size : size;
}

std::vector<float> Decode(const uint8_t* codes, const Layout& layout, uint64_t scale_address) {
  const auto* const scales = reinterpret_cast<const uint8_t*>(scale_address);
  const uint64_t blocks = (layout.inner + 127) / 128 * 4;
  const bool linear = HasFault("linear");
  std::vector<float> values;
  for (uint64_t outer = 0; outer < layout.outer; ++outer) {
    for (uint64_t i = 0; i < layout.inner; ++i) {
      const uint64_t inner = i / 32;
      const uint64_t tile = (inner / 4 * 4 + outer / 128 * blocks) * 128;
      const int scale =
          scales[linear ? outer * blocks + inner : tile + outer % 32 * 16 + outer % 128 / 32 * 4 + inner % 4];
      values.push_back(scale == 255 ? NAN : std::ldexp(Fp8Value(codes[outer * layout.stride + i]), scale - 127));
    }
  }
  return values;
}

cublasStatus_t Multiply(void* /*handle*/, Attributes* product, const float* alpha, const uint8_t* a, Layout* a_layout,
                        const uint8_t* b, Layout* b_layout, const float* beta, const float* /*c*/, Layout* /*c_layout*/,
                        float* d, Layout* d_layout, const void* /*algorithm*/, void* /*workspace*/,
                        size_t /*workspace_bytes*/, cudaStream_t stream) {
  const auto addresses =
      reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b) | reinterpret_cast<uintptr_t>(d);
  if (!IsSupported(*product, *a_layout, *b_layout, *d_layout) || addresses % 256 != 0 || *beta != 0 ||
      cudaStreamSynchronize(stream) != cudaSuccess) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const std::vector<float> left = Decode(a, *a_layout, product->at(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER));
  const std::vector<float> right = Decode(b, *b_layout, product->at(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER));
  const uint64_t depth = a_layout->inner;
  const float factor = *alpha * (HasFault("batch_size") && b_layout->outer == 256 ? 1.0000001F : 1);
  for (uint64_t n = 0; n < d_layout->outer; ++n) {
    for (uint64_t m = 0; m < d_layout->inner; ++m) {
      const float* const row = &left[m * depth];
      d[n * d_layout->stride + m] = factor * std::transform_reduce(row, row + depth, &right[n * depth], 0.0F);
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

const char* Describe(cublasStatus_t /*status*/) { return "the emulated library refuses that"; }

}  // namespace

StatusOr<void*> FindCublasFunction(const char* name) {
  if (HasFault("absent")) return Error(StatusCode::kNotFound, "the emulated library is absent");
  const auto any = [](auto* function) { return reinterpret_cast<void*>(function); };
  static const std::map<std::string_view, void*> functions = {
      {"cublasLtCreate", any(Create<int>)},
      {"cublasLtDestroy", any(Destroy<int>)},
      {"cublasLtGetStatusString", any(Describe)},
      {"cublasLtMatmul", any(Multiply)},
      {"cublasLtMatmulAlgoGetHeuristic", any(Choose)},
      {"cublasLtMatmulDescCreate", any(CreateProduct)},
      {"cublasLtMatmulDescSetAttribute", any(Set)},
      {"cublasLtMatmulDescDestroy", any(Destroy<Attributes>)},
      {"cublasLtMatrixLayoutCreate", any(CreateLayout)},
      {"cublasLtMatrixLayoutDestroy", any(Destroy<Layout>)},
      {"cublasLtMatmulPreferenceCreate", any(Create<Attributes>)},
      {"cublasLtMatmulPreferenceSetAttribute", any(Set)},
      {"cublasLtMatmulPreferenceDestroy", any(Destroy<Attributes>)},
  };
  return functions.at(name);
}

}  // namespace caravan::kernels::cuda
