#include "engine/model/tensor_finder.h"

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace strata::model {
namespace {

// `whole(name, rows)` finds a tensor, in which each row is `row_values` long.
std::vector<TensorRows> find_parts(const TensorFinder& finder, const std::string& joined,
                                   std::span<const TensorFinder::Part> parts, int row_values,
                                   const std::function<TensorRows(const std::string&, int)>& whole) {
  std::vector<TensorRows> found;
  if (!finder.has(joined)) {
    for (const auto& [name, rows] : parts) found.push_back(whole(name, rows));
    return found;
  }
  int all_rows = 0;
  for (const auto& part : parts) all_rows += part.rows;
  TensorRows next = whole(joined, all_rows);
  for (const auto& part : parts) {
    const size_t values = static_cast<size_t>(part.rows) * row_values;
    if (values % block_size(next.format()).values != 0)
      finder.refuse(joined, fmt::format("has blocks that reach past the end of {}", part.name));
    next.bytes = bytes_of(next.format(), values);
    found.push_back(next);
    next.offset += next.bytes;
  }
  return found;
}

}  // namespace

const gguf::Tensor& TensorFinder::named(const std::string& name) {
  const gguf::Tensor* tensor = files_.find(name);
  if (tensor == nullptr) refuse(name, "is missing");
  known_.insert(tensor);
  return *tensor;
}

const gguf::Tensor* TensorFinder::shaped_as(const std::string& name, std::initializer_list<int> shape) {
  std::vector<uint64_t> wanted(shape.begin(), shape.end());
  while (wanted.size() > 1 && wanted.back() == 1) wanted.pop_back();
  const gguf::Tensor& tensor = named(name);
  if (tensor.shape != wanted)
    refuse(name, fmt::format("has the shape {}, but the metadata asks for {}", tensor.shape, wanted));
  return &tensor;
}

TensorRows TensorFinder::shaped(const std::string& name, int columns, int rows, int count) {
  const gguf::Tensor& tensor = *shaped_as(name, {columns, rows, count});
  return {.tensor = &tensor, .bytes = tensor.bytes / count, .stride = tensor.bytes / count};
}

TensorRows TensorFinder::matrices(const std::string& name, int columns, int rows, int count) {
  const TensorRows found = shaped(name, columns, rows, count);
  if (columns % kGroupValues != 0)
    refuse(name,
           fmt::format("has rows of {} values, but Strata needs a multiple of {}", columns, kGroupValues));
  return found;
}

std::vector<TensorRows> TensorFinder::matrices(const std::string& joined, std::span<const Part> parts,
                                               int columns, int count) {
  return find_parts(*this, joined, parts, columns,
                    [&](const std::string& name, int rows) { return matrices(name, columns, rows, count); });
}

std::vector<TensorRows> TensorFinder::interleaved(const std::string& joined, std::span<const Part> parts,
                                                  int columns, int groups) {
  if (!has(joined)) refuse(joined, "is missing");
  return find_parts(*this, joined, parts, columns, [&](const std::string& name, int rows) {
    TensorRows all = matrices(name, columns, rows * groups);
    all.stride /= groups;
    return all;
  });
}

TensorRows TensorFinder::stored_floats(const std::string& name, int length, int count) {
  TensorRows all = shaped(name, length, count, 1);
  if (all.format() != Format::F32) refuse(name, fmt::format("is {}, not F32", format_name(all.format())));
  all.bytes = all.stride = all.bytes / count;
  return all;
}

TensorRows TensorFinder::floats(const std::string& name, int columns, int rows) {
  const std::vector<uint64_t>& stored = named(name).shape;
  if (rows == 1 && stored.size() == 2 && stored[0] * stored[1] == static_cast<uint64_t>(columns))
    return shaped(name, static_cast<int>(stored[0]), static_cast<int>(stored[1]), 1);
  return shaped(name, columns, rows, 1);
}

std::vector<TensorRows> TensorFinder::floats(const std::string& joined, std::span<const Part> parts) {
  return find_parts(*this, joined, parts, 1,
                    [&](const std::string& name, int length) { return floats(name, length); });
}

void TensorFinder::refuse_unknown(std::string_view family,
                                  const std::function<bool(std::string_view)>& unused) const {
  for (const gguf::Tensor& tensor : files_.tensors()) {
    if (!known_.contains(&tensor) && !unused(tensor.name))
      refuse(tensor.name, fmt::format("is not part of {} as Strata runs it", family));
  }
}

void TensorFinder::refuse(std::string_view name, std::string_view problem) const {
  throw Error("{}: the tensor {} {}; use another conversion of the model", files_.path().string(),
              printable(name), problem);
}

}  // namespace strata::model
