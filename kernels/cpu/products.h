// Runs several matrix products as one job: their inputs are encoded, each once, and then all their tiles are shared
// out.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

namespace caravan::kernels::cpu {

struct Product {
  Rows in;
  std::span<const int> picks;  // the rows of `in` to use; all of them if empty
  const Matrix* weights = nullptr;
  const Matrix* up = nullptr;   // if given, out = activation(weights * in, up * in)
  const float* bias = nullptr;  // if given, is added to weights * in
  Activation activation;
  Precision precision = Precision::kFast;
  bool add = false;  // to `out`, in place of replacing it
  Rows out;
};

class ProductRunner {
 public:
  ProductRunner(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  // What a product refers to must stay valid until Run(). No product may read another's output.
  void Add(const Product& product);
  void Run();

 private:
  struct Encode {
    Rows in;
    std::span<const int> picks;
    Encoding encoding;
    Input input;
    int64_t offset;  // in `encoded_`, unless the input is used in place
    int first_task;
  };
  struct Factor {
    ProductKernel kernel;
    int encode = 0;
  };
  struct Job {
    Product product;
    Factor weights, up;
    int first_task;
  };

  Factor Prepare(const Product& product, const Matrix& matrix);
  void RunTile(const Job& job, int first_row) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Encode> encodes_;
  std::vector<Job> jobs_;
  int encode_tasks_ = 0;
  int tile_tasks_ = 0;
  int64_t encoded_bytes_ = 0;
  int64_t overread_bytes_ = 0;  // see kUnitTokens
  Memory encoded_;
};

}  // namespace caravan::kernels::cpu
