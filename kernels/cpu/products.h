// Runs several matrix products as one job: each distinct input is encoded once, and then the thread pool computes all
// their tiles.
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
  std::span<const int> row_indices;  // the rows of `in` to use; all of them if empty
  const Matrix* weights = nullptr;
  const Matrix* up = nullptr;   // if given, out = activation(weights * in, up * in)
  const float* bias = nullptr;  // if given, is added to weights * in
  Activation activation;
  Precision precision = Precision::kFast;
  bool add = false;  // whether the result is added to `out` instead of replacing it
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
    std::span<const int> row_indices;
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
