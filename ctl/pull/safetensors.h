// Reads the floating-point tensors of a checkpoint in safetensors files, a row at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/formats/format.h"

namespace strata::ctl {

class Checkpoint {
 public:
  struct Tensor {
    std::string name;
    Format format;
    std::vector<uint64_t> shape;  // The contiguous dimension first, as in GGUF.
    std::ifstream* file;
    uint64_t offset;

    // `values` has the length of a row.
    void read_row(uint64_t row, std::span<float> values) const;
  };

  // An Error unless every tensor is F32, F16 or BF16 and lies within its file.
  explicit Checkpoint(const std::vector<std::filesystem::path>& paths);

  // An Error unless it is there, with that shape.
  [[nodiscard]] const Tensor& tensor(const std::string& name, const std::vector<uint64_t>& shape) const;

 private:
  void add_file(const std::filesystem::path& path);

  std::list<std::ifstream> files_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace strata::ctl
