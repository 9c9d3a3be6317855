// The layout of a quantized checkpoint, which is computed in full before any byte is written.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/quantize/choice.h"
#include "model/quantize/row_reader.h"

namespace caravan::model::quantizer {

struct OutputTensor {
  const TensorConversion* conversion = nullptr;
  int tensor = -1;  // the index among the source's tensors, or -1 if it is not one of them
  const kernels::Format* format = nullptr;
  Extent values, scales;  // in Output::files
};

struct OutputFile {
  std::string name;
  int64_t size = 0;
  std::string head, tail;  // the file's first and last bytes. Between them, whatever no tensor covers is zeros
};

// An Output points into the Source that it was made from.
struct Output {
  std::filesystem::path folder;
  std::vector<OutputFile> files;  // the first is the checkpoint's entry point
  std::vector<OutputTensor> tensors;

  int64_t Bytes() const;
};

// Lays out a GGUF at `path`. Unless `split_bytes` is 0, it is split into files of at most that size, which are named
// after `path`. `text` has the tokenizer's keys, for a source that is not a GGUF.
StatusOr<Output> LayOutGguf(const Source& source, const Formats& formats, const Metadata::Values& text,
                            const std::filesystem::path& path, int64_t split_bytes);

// Lays out safetensors with every matrix but the routers in MXFP8, with Comfy's markers and tiled scales, and copies of
// the source's configuration and tokenizer. `path` is a folder, or a .safetensors file in one.
StatusOr<Output> LayOutMxfp8(const Source& source, const std::filesystem::path& path);

// Converts some rows of one of a tensor's matrices to the output format. `importance` is as in QuantizeRows().
Status ConvertRows(RowReader& reader, const OutputTensor& tensor, int matrix, Slice rows,
                   std::span<const float> importance, std::string& values, std::string& scales);

// Returns where the scales of `rows` go, or nothing for a format without separate scales. `rows` must start at a
// multiple of 128.
Extent ScalesOf(const OutputTensor& tensor, Slice rows);

// Returns the model that the output will be read as. Fails if the output cannot express the source's model.
StatusOr<Model> DescribeOutput(const Source& source, const Output& output);

}  // namespace caravan::model::quantizer
