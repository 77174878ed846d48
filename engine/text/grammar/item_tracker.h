// Reads JSON, or the arguments of Gemma 4's call, byte by byte within arrays that have `uniqueItems`, and
// notices an item that equals an earlier one.
//
// Values are compared by hashes that equal values share: 1 and 1.0, "a" and "\u0061", and objects whatever
// their order. A copy is cheap, and can try out bytes without changing the original.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace strata::grammar {

class ItemTracker {
 public:
  // Of items, and of every start of a string, number or word within them.
  using Hashes = std::unordered_set<uint64_t>;

  // `seen` is shared by all copies, and must outlive them.
  explicit ItemTracker(Hashes& seen) : seen_(&seen) {}

  // `opens_set` says that the byte is the [ of such an array. False if the byte ends an item that repeats
  // another.
  bool feed(char byte, bool opens_set);
  // Moves what this copy has read to the shared hashes. Earlier copies must not be used again.
  void commit();

  [[nodiscard]] bool in_set() const { return !frames_.empty(); }
  [[nodiscard]] bool in_string() const { return in_string_; }
  [[nodiscard]] bool in_word() const { return !word_.empty(); }
  // If not, the open items have something new in them, and only an exponent or a further item can repeat one.
  [[nodiscard]] bool may_repeat() const;

 private:
  struct Frame {
    enum class Kind : uint8_t { array, set, object, object_after_key };
    Kind kind;
    bool item_is_new = true;
    uint64_t hash;
    uint64_t salt;  // What tells a set from all others, or an object's last key.
  };

  bool feed_string(char byte);
  void feed_escape(char byte);
  bool end_word();
  bool end_value(uint64_t hash);
  [[nodiscard]] bool word_is_new() const;
  [[nodiscard]] bool knows(uint64_t hash) const;
  void extend_scalar(uint64_t unit);

  Hashes* seen_;
  std::vector<uint64_t> uncommitted_;
  std::vector<Frame> frames_;  // From the outermost set inwards.
  uint64_t sets_ = 0;
  uint64_t scalar_ = 0;
  bool in_string_ = false;
  char quote_ = '"';    // Between marks, nothing is an escape.
  std::string escape_;  // From its backslash on, and both halves of a surrogate pair.
  std::string word_;    // A number, true, false or null.
};

}  // namespace strata::grammar
