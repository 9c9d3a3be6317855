#include "kernels/cuda/product/cublas.h"

#include <cublasLt.h>

#include <bit>

namespace caravan::kernels::cuda {
namespace {

// clang-format off
#define CARAVAN_CUBLAS_FUNCTIONS(X)                                               \
  X(Create) X(Destroy) X(GetStatusString) X(Matmul) X(MatmulAlgoGetHeuristic)     \
  X(MatmulDescCreate) X(MatmulDescSetAttribute) X(MatmulDescDestroy)              \
  X(MatrixLayoutCreate) X(MatrixLayoutDestroy)                                    \
  X(MatmulPreferenceCreate) X(MatmulPreferenceSetAttribute) X(MatmulPreferenceDestroy)
// clang-format on

struct Functions {
#define CARAVAN_DECLARE(name) decltype(&cublasLt##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  CARAVAN_CUBLAS_FUNCTIONS(CARAVAN_DECLARE)
#undef CARAVAN_DECLARE
};

template <class Function>
Status Find(const char* name, Function*& function) {
  ASSIGN_OR_RETURN(void* const address, FindCublasFunction(name));
  function = reinterpret_cast<Function*>(address);
  return OkStatus();
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

class LoadedCublas : public Cublas {
 public:
  explicit LoadedCublas(const Functions& lt) : lt_(lt) {}

  Status Start() {
    RETURN_IF_ERROR(Make(handle_, lt_.Create));
    RETURN_IF_ERROR(Make(product_, lt_.MatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    // The library's matrices are column-major, so ours are their transposes.
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T}));
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
      RETURN_IF_ERROR(Set(mode, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0}));
    RETURN_IF_ERROR(Make(preference_, lt_.MatmulPreferenceCreate));  // which allows no workspace
    const uint32_t whole_sums = CUBLASLT_REDUCTION_SCHEME_NONE;
    return Check(lt_.MatmulPreferenceSetAttribute(preference_.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                  &whole_sums, sizeof whole_sums));
  }

  StatusOr<Algorithm> Choose(const ScaledRows& weights, const ScaledRows& inputs) override {
    RETURN_IF_ERROR(Describe(weights, inputs));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    RETURN_IF_ERROR(Check(lt_.MatmulAlgoGetHeuristic(handle_.get(), product_.get(), weights_.get(), inputs_.get(),
                                                     sums_.get(), sums_.get(), preference_.get(), 1, &best, &found)));
    if (found == 0) return Error(StatusCode::kUnimplemented, "cuBLASLt has no kernel for them");
    return std::bit_cast<Algorithm>(best.algo);
  }

  Status Multiply(const Algorithm& algorithm, const ScaledRows& weights, const ScaledRows& inputs, float* sums,
                  cudaStream_t stream) override {
    RETURN_IF_ERROR(Describe(weights, inputs));
    const auto chosen = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
    const float one = 1;
    const float zero = 0;
    return Check(lt_.Matmul(handle_.get(), product_.get(), &one, weights.values, weights_.get(), inputs.values,
                            inputs_.get(), &zero, sums, sums_.get(), sums, sums_.get(), &chosen, nullptr, 0, stream));
  }

 private:
  Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return OkStatus();
    return Error(StatusCode::kInternal, "cuBLASLt: {}", lt_.GetStatusString(status));
  }

  Status Make(auto& owner, auto create, auto... arguments) const {
    decltype(owner.get()) made = nullptr;
    RETURN_IF_ERROR(Check(create(&made, arguments...)));
    owner.reset(made);
    return OkStatus();
  }

  Status Set(cublasLtMatmulDescAttributes_t attribute, auto value) const {
    return Check(lt_.MatmulDescSetAttribute(product_.get(), attribute, &value, sizeof value));
  }

  Status Describe(const ScaledRows& weights, const ScaledRows& inputs) {
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weights.scales));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, inputs.scales));
    const auto lay_out = [&](auto& layout, cudaDataType type, int width, int count) {
      return Make(layout, lt_.MatrixLayoutCreate, type, width, count, width);
    };
    RETURN_IF_ERROR(lay_out(weights_, CUDA_R_8F_E4M3, weights.columns, weights.rows));
    RETURN_IF_ERROR(lay_out(inputs_, CUDA_R_8F_E4M3, inputs.columns, inputs.rows));
    return lay_out(sums_, CUDA_R_32F, weights.rows, inputs.rows);
  }

  const Functions lt_;
  Owned<cublasLtHandle_t> handle_{nullptr, lt_.Destroy};
  Owned<cublasLtMatmulDesc_t> product_{nullptr, lt_.MatmulDescDestroy};
  Owned<cublasLtMatmulPreference_t> preference_{nullptr, lt_.MatmulPreferenceDestroy};
  Owned<cublasLtMatrixLayout_t> weights_{nullptr, lt_.MatrixLayoutDestroy}, inputs_{nullptr, lt_.MatrixLayoutDestroy},
      sums_{nullptr, lt_.MatrixLayoutDestroy};
};

}  // namespace

StatusOr<std::unique_ptr<Cublas>> Cublas::Open() {
  Functions lt;
#define CARAVAN_FIND(name) RETURN_IF_ERROR(Find("cublasLt" #name, lt.name));
  CARAVAN_CUBLAS_FUNCTIONS(CARAVAN_FIND)
#undef CARAVAN_FIND
  auto cublas = std::make_unique<LoadedCublas>(lt);
  RETURN_IF_ERROR(cublas->Start());
  return cublas;
}

}  // namespace caravan::kernels::cuda
