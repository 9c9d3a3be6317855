#include "model/quantize/output.h"

#include <algorithm>
#include <cmath>

#include "kernels/quantize/quantize.h"
#include "model/files/folder.h"

namespace caravan::model::quantizer {
namespace {

// Presents an output's files before they exist. Of the weights, it serves only the small tensors that DescribeModel()
// may read whole.
class PlannedFolder : public Folder {
 public:
  PlannedFolder(const Source& source, const Output& output) : source_(source), output_(output) {}

  bool IsLocal() const override { return false; }
  std::string Locate(const std::string& name) const override { return output_.folder / name; }

  StatusOr<std::vector<std::string>> List(const std::string& /*subfolder*/) const override {
    std::vector<std::string> names;
    for (const OutputFile& file : output_.files) names.push_back(file.name);
    return names;
  }

  StatusOr<int64_t> Size(const std::string& name) const override {
    if (IndexOf(name) == std::ssize(output_.files)) return Error(StatusCode::kNotFound, "there is no {}", Locate(name));
    return output_.files[IndexOf(name)].size;
  }

  StatusOr<std::string> Read(const std::string& name, int64_t offset, int64_t bytes) const override {
    const int64_t file = IndexOf(name);
    const std::string& head = output_.files[file].head;
    std::string contents = head.substr(std::min<size_t>(offset, head.size()), bytes), scales;
    for (const OutputTensor& tensor : output_.tensors) {
      if (tensor.values.file != file || tensor.values.offset != offset || tensor.values.bytes != bytes) continue;
      RowReader reader(source_);
      RETURN_IF_ERROR(ConvertRows(reader, tensor, 0, {0, 1}, {}, contents, scales));
    }
    contents.resize(bytes);
    return contents;
  }

 private:
  int64_t IndexOf(const std::string& name) const {
    return std::ranges::find(output_.files, name, &OutputFile::name) - output_.files.begin();
  }

  const Source& source_;
  const Output& output_;
};

bool IsSameRope(const kernels::Rope& before, const kernels::Rope& after, bool paired) {
  const auto near = [](double one, double other) { return std::abs(one - other) <= 1e-5 * std::abs(one); };
  return (before.adjacent || paired) == after.adjacent && near(before.amplitude, after.amplitude) &&
         std::ranges::equal(before.frequencies, after.frequencies, near);
}

}  // namespace

int64_t Output::Bytes() const {
  int64_t bytes = 0;
  for (const OutputFile& file : files) bytes += file.size;
  return bytes;
}

Status ConvertRows(RowReader& reader, const OutputTensor& tensor, int matrix, Slice rows,
                   std::span<const float> importance, std::string& values, std::string& scales) {
  const TensorConversion& conversion = *tensor.conversion;
  const kernels::Format& format = *tensor.format;
  const int cols = Stack(conversion).cols;
  values.resize(rows.count * format.RowBytes(cols));
  scales.assign(ScalesOf(tensor, rows).bytes, 0);
  auto* out = reinterpret_cast<std::byte*>(values.data());
  bool representable = false;
  if (&format == LosslessFormat(conversion)) {
    ASSIGN_OR_RETURN(representable, reader.Repack(conversion, matrix, rows, out));
  } else {
    ASSIGN_OR_RETURN(const std::span<const float> floats, reader.Values(conversion, matrix, rows));
    representable = scales.empty()
                        ? kernels::QuantizeRows(format, floats, cols, out, importance)
                        : kernels::QuantizeMxfp8(floats, cols, out, reinterpret_cast<std::byte*>(scales.data()));
  }
  return representable ? OkStatus() : UnrepresentableValue(conversion, format);
}

Extent ScalesOf(const OutputTensor& tensor, Slice rows) {
  const Stack stack(*tensor.conversion);
  return ScalesInUse(RowsOf({tensor.format, stack.rows, stack.cols, tensor.values, tensor.scales}, rows));
}

StatusOr<Model> DescribeOutput(const Source& source, const Output& output) {
  const StatusOr<Checkpoint> checkpoint = Checkpoint::Open(PlannedFolder(source, output), output.files.front().name);
  RETURN_IF_ERROR(At("this model cannot be written in that form", checkpoint.status()));
  const bool paired = std::ranges::any_of(output.tensors, [](const OutputTensor& tensor) {
    return tensor.conversion->change == TensorConversion::Change::kPairedHalves;
  });
  const auto alike = [&](const kernels::Rope& before, const kernels::Rope& after) {
    return IsSameRope(before, after, paired);
  };
  if (!std::ranges::equal(source.model().layers, checkpoint->model().layers, alike, &Layer::MixerRope,
                          &Layer::MixerRope)) {
    return Invalid("a GGUF cannot express the rotary positions of {}; use --type mxfp8", source.model().name);
  }
  return checkpoint->model();
}

}  // namespace caravan::model::quantizer
