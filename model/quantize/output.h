// Where every byte of a quantized checkpoint goes, settled before any is written.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/quantize/choice.h"
#include "model/quantize/row_reader.h"

namespace caravan::model::quantizer {

struct OutputTensor {
  const Recipe* recipe = nullptr;
  int tensor = -1;  // among the source's, if it is one of them
  const kernels::Format* format = nullptr;
  Extent values, scales;  // in Output::files
};

struct OutputFile {
  std::string name;
  int64_t size = 0;
  std::string head, tail;  // its first and last bytes. Whatever no tensor covers between them is zeros
};

// Refers to the source that it was made from.
struct Output {
  std::filesystem::path folder;
  std::vector<OutputFile> files;  // the first stands for the checkpoint
  std::vector<OutputTensor> tensors;

  int64_t Bytes() const;
};

// A GGUF at `path`, or a set that is named after it if its files are to be at most `split_bytes`, and 0 means any size.
// `text` has the tokenizer's keys, for a source that is not a GGUF.
StatusOr<Output> LayOutGguf(const Source& source, const Formats& formats, const Metadata::Values& text,
                            const std::filesystem::path& path, int64_t split_bytes);

// Safetensors with every matrix but the routers in MXFP8, as Comfy marks and tiles it, beside the source's
// configuration and tokenizer. `path` is a folder, or a .safetensors file in one.
StatusOr<Output> LayOutMxfp8(const Source& source, const std::filesystem::path& path);

// Makes the bytes of some rows of one of a tensor's matrices. `importance` is as QuantizeRows takes it.
Status ConvertRows(RowReader& reader, const OutputTensor& tensor, int matrix, Slice rows,
                   std::span<const float> importance, std::string& values, std::string& scales);

// Where those scales go, for rows that start at a multiple of 128. Empty for a format that has none apart.
Extent ScalesOf(const OutputTensor& tensor, Slice rows);

// The model that the output will be read as. Fails if that is not the source's.
StatusOr<Model> DescribeOutput(const Source& source, const Output& output);

}  // namespace caravan::model::quantizer
