#include "engine/text/tools/unique_arguments.h"

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace strata::tools {

std::string UniqueArguments::feed(std::string_view json) {
  std::string out;
  for (const char byte : json) {
    const bool own = follow(byte);
    if (own && byte == '{') {
      out += byte;
    } else if (own && byte == ',') {
      end_member(out);
      open_.head = ",";
    } else if (own && byte == '}') {
      end_member(out);
      release(out);
      if (!contradicted_) out += byte;
    } else if (key_.empty()) {
      if (own && byte == ':') key_ = trimmed(std::string_view(open_.head).substr(open_.head.find('"')));
      open_.head += byte;
    } else {
      if (open_.value.size() == kMaxHeldValueBytes && !members_.contains(key_)) {
        release(out);
        out += open_.head + open_.value;
        open_.sent = true;
      }
      open_.value += byte;
      if (open_.sent) out += byte;
    }
  }
  return out;
}

std::string UniqueArguments::finish() {
  std::string out;
  release(out);
  if (!open_.sent && !members_.contains(key_)) out += open_.head + open_.value;
  return out;
}

bool UniqueArguments::follow(char byte) {
  if (in_string_) {
    in_string_ = escaped_ || byte != '"';
    escaped_ = !escaped_ && byte == '\\';
    return false;
  }
  in_string_ = byte == '"';
  if (byte == '{' || byte == '[') return ++depth_ == 1;
  if (byte == '}' || byte == ']') return depth_-- == 1;
  return depth_ == 1;
}

void UniqueArguments::end_member(std::string& out) {
  if (key_.empty()) {
    out += open_.head;  // The white space of an empty object.
  } else if (const auto earlier = members_.find(key_); earlier != members_.end()) {
    merge(earlier->second);
  } else if (Member& member = members_[key_] = std::move(open_); !member.sent) {
    held_.push_back(&member);
  }
  open_ = {};
  key_.clear();
}

void UniqueArguments::merge(Member& earlier) {
  const std::string_view first = trimmed(earlier.value);
  const std::string_view later = trimmed(open_.value);
  if (later == first || later == "\"\"") return;
  const Types types = schemas_->types_of(tool_, std::string_view(key_).substr(1, key_.size() - 2));
  const bool is_item = (types & ~kNull) == kArray && !later.starts_with('[') && later != "null";
  if (earlier.sent) {
    contradicted_ = true;
  } else if (is_item && earlier.gathered) {
    earlier.value.back() = ',';
    earlier.value.append(later).push_back(']');
  } else {
    earlier.gathered = is_item && !first.starts_with('[');
    earlier.value = earlier.gathered ? fmt::format("[{},{}]", first, later) : open_.value;
  }
}

void UniqueArguments::release(std::string& out) {
  for (Member* member : std::exchange(held_, {})) {
    out += member->head + member->value;
    member->sent = true;
  }
}

}  // namespace strata::tools
