// Looks tensors up by name and checks their shapes, however the converter has named and joined them.
//
// It remembers which tensors were asked for, so that one which would change the arithmetic cannot go
// unnoticed. Whatever is wrong is an Error that names the tensor.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "engine/model/gguf/gguf.h"

namespace strata::model {

// Some consecutive rows of a tensor. In a stack of matrices, the same rows of each.
struct TensorRows {
  const gguf::Tensor* tensor = nullptr;
  uint64_t offset = 0;  // in bytes, from the start of the tensor
  uint64_t bytes = 0;
  uint64_t stride = 0;  // from one matrix of the stack to the next

  [[nodiscard]] Format format() const { return tensor->format; }
  // Where a matrix of the stack begins.
  [[nodiscard]] uint64_t offset_of(int index) const { return offset + index * stride; }
};

class TensorFinder {
 public:
  // A tensor of its own, or else one of those whose rows make up a joined tensor.
  struct Part {
    std::string name;
    int rows;
  };

  explicit TensorFinder(const gguf::Files& files) : files_(files) {}

  [[nodiscard]] const gguf::Files& files() const { return files_; }
  [[nodiscard]] bool has(const std::string& name) const { return files_.find(name) != nullptr; }

  // Of any shape.
  const gguf::Tensor& named(const std::string& name);
  // Of this shape, contiguous dimension first.
  const gguf::Tensor* shaped_as(const std::string& name, std::initializer_list<int> shape);
  // `count` matrices whose rows go to the kernels as they are stored.
  TensorRows matrices(const std::string& name, int columns, int rows, int count = 1);
  // The same for each part, which is cut out of the tensor `joined` if the file has that.
  std::vector<TensorRows> matrices(const std::string& joined, std::span<const Part> parts, int columns,
                                   int count = 1);
  // The same for a tensor that holds each part's rows for one group, and then for the next. The result is a
  // stack of `groups` matrices for each part, whose `rows` are those of one.
  std::vector<TensorRows> interleaved(const std::string& joined, std::span<const Part> parts, int columns,
                                      int groups);
  // `count` vectors that the kernels read as they are stored, which must be as F32.
  TensorRows stored_floats(const std::string& name, int length, int count);
  // Values that are read as F32. A vector may also be stored as several shorter rows.
  TensorRows floats(const std::string& name, int columns, int rows = 1);
  std::vector<TensorRows> floats(const std::string& joined, std::span<const Part> parts);

  // Refuses any tensor that was not asked for, unless it is one that may go `unused`.
  void refuse_unknown(std::string_view family,
                      const std::function<bool(std::string_view name)>& unused) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view problem) const;

 private:
  TensorRows shaped(const std::string& name, int columns, int rows, int count);

  const gguf::Files& files_;
  std::unordered_set<const gguf::Tensor*> known_;
};

}  // namespace strata::model
