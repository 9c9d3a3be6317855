#include <dlfcn.h>

#include "kernels/cuda/product/cublas.h"

namespace caravan::kernels::cuda {

StatusOr<void*> FindCublasFunction(const char* name) {
  static const std::string file = fmt::format("libcublasLt.so.{}", CUDART_VERSION / 1000);
  static void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Error(StatusCode::kNotFound, "{} is not on the library path", file);
  void* const function = dlsym(library, name);
  if (function == nullptr) return Error(StatusCode::kNotFound, "{} has no {}", file, name);
  return function;
}

}  // namespace caravan::kernels::cuda
