#include "engine/base/json/reader.h"

#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <new>

#include "engine/base/error.h"
#include "engine/base/json/syntax.h"
#include "engine/base/strings.h"

namespace strata::json {
namespace {

using Element = simdjson::dom::element;
using ElementType = simdjson::dom::element_type;

constexpr size_t kEscapeBytes = 6;  // \uXXXX

enum class Half { none, high, low };

// Which half of a surrogate pair the escape at the start of `text` is.
Half surrogate_at(std::string_view text) {
  if (text.size() < kEscapeBytes || !text.starts_with("\\u")) return Half::none;
  unsigned code = 0;
  std::from_chars(text.data() + 2, text.data() + kEscapeBytes, code, 16);
  return code < 0xD800 || code > 0xDFFF ? Half::none : code < 0xDC00 ? Half::high : Half::low;
}

// simdjson refuses a whole document for one unpaired surrogate.
void repair_surrogates(std::string& text) {
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const std::string_view rest = std::string_view(text).substr(at);
    const Half half = surrogate_at(rest);
    if (half == Half::high && surrogate_at(rest.substr(kEscapeBytes)) == Half::low) {
      at += kEscapeBytes;
    } else if (half != Half::none) {
      text.replace(at, kEscapeBytes, "\\ufffd");
    }
  }
}

// An upper bound that is exact but for empty objects and arrays: one value comes after each comma and opener.
size_t count_values(std::string_view text) {
  size_t count = 1;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '\\') ++at;
    if (byte == '"') in_string = !in_string;
    if (!in_string && (byte == ',' || byte == '[' || byte == '{')) ++count;
  }
  return count;
}

// The first member that has the key of another in its object.
std::optional<Element> find_repeated_key(Element element) {
  if (element.is_array()) {
    const simdjson::dom::array array = element.get_array().value();
    for (const Element item : array) {
      if (const auto found = find_repeated_key(item)) return found;
    }
  } else if (element.is_object()) {
    const simdjson::dom::object object = element.get_object().value();
    std::vector<std::string_view> keys;
    for (const auto member : object) {
      if (const auto found = find_repeated_key(member.value)) return found;
      keys.push_back(member.key);
    }
    std::ranges::sort(keys);
    if (const auto key = std::ranges::adjacent_find(keys); key != keys.end()) return object[*key].value();
  }
  return std::nullopt;
}

template <class Number>
std::string describe_range(std::string_view noun, Number least, Number most) {
  const bool has_least = least != std::numeric_limits<Number>::lowest();
  if (most != std::numeric_limits<Number>::max()) {
    return has_least ? fmt::format("{} from {} to {}", noun, least, most)
                     : fmt::format("{} of at most {}", noun, most);
  }
  return has_least ? fmt::format("{} of at least {}", noun, least) : std::string(noun);
}

}  // namespace

struct Value::Tree {
  std::string name;
  simdjson::dom::document document;
};

// Converts between a Value and the simdjson element inside it.
struct Value::Access {
  static_assert(sizeof(Element) == sizeof(element_) && std::is_trivially_copyable_v<Element>);

  static Value wrap(const Tree* tree, Element element) {
    Value value;
    value.tree_ = tree;
    std::memcpy(value.element_, &element, sizeof element);
    return value;
  }

  static Element unwrap(const Value& value) { return std::bit_cast<Element>(value.element_); }

  // The steps from `from` down to `target`. Only messages need them, so they are searched for.
  static std::optional<std::string> steps(const Value& from, const Value& target) {
    if (std::memcmp(from.element_, target.element_, sizeof element_) == 0) return "";
    if (from.is_object()) {
      for (const auto& [key, member] : from.members()) {
        if (const auto rest = steps(member, target)) return fmt::format(".{}{}", printable(key), *rest);
      }
    } else if (from.is_array()) {
      const simdjson::dom::array array = unwrap(from).get_array().value();
      size_t index = 0;
      for (const Element item : array) {
        if (const auto rest = steps(wrap(from.tree_, item), target))
          return fmt::format("[{}]{}", index, *rest);
        ++index;
      }
    }
    return std::nullopt;
  }

  // Empty for the root.
  static std::string relative_path(const Value& value) {
    if (value.tree_ == nullptr) return "";
    const Value root = wrap(value.tree_, value.tree_->document.root());
    return steps(root, value).value_or("") + value.absent_path_.value_or("");
  }
};

Value::Type Value::type() const {
  if (tree_ == nullptr || absent_path_) return Type::absent;
  switch (Access::unwrap(*this).type()) {
    case ElementType::NULL_VALUE:
      return Type::null;
    case ElementType::BOOL:
      return Type::flag;
    case ElementType::STRING:
      return Type::text;
    case ElementType::ARRAY:
      return Type::array;
    case ElementType::OBJECT:
      return Type::object;
    default:
      return Type::number;
  }
}

Value Value::operator[](std::string_view key) const {
  if (*this) {
    if (!is_object()) reject("an object");
    Element member;
    if (Access::unwrap(*this).at_key(key).get(member) == simdjson::SUCCESS)
      return Access::wrap(tree_, member);
  }
  Value absent = *this;
  absent.absent_path_ = absent_path_.value_or("").append(".").append(key);
  return absent;
}

bool Value::flag() const {
  if (!is_flag()) reject("true or false");
  return Access::unwrap(*this).get_bool().value();
}

std::string_view Value::text() const {
  if (!is_text()) reject("a string");
  return Access::unwrap(*this).get_string().value();
}

int64_t Value::integer(int64_t least, int64_t most) const {
  if (is_number()) {
    int64_t whole = 0;
    bool is_whole = Access::unwrap(*this).get(whole) == simdjson::SUCCESS;
    if (const double real = number(); !is_whole && real == std::trunc(real) && std::abs(real) < 0x1p63) {
      whole = static_cast<int64_t>(real);
      is_whole = true;
    }
    if (is_whole && whole >= least && whole <= most) return whole;
  }
  reject(describe_range("an integer", least, most));
}

double Value::number(double least, double most) const {
  if (is_number()) {
    const double real = Access::unwrap(*this).get_double().value();
    if (real >= least && real <= most) return real;
  }
  reject(describe_range("a number", least, most));
}

std::vector<Value> Value::items() const {
  if (!is_array()) reject("an array");
  const simdjson::dom::array array = Access::unwrap(*this).get_array().value();
  std::vector<Value> items;
  items.reserve(array.size());
  for (const Element item : array) items.push_back(Access::wrap(tree_, item));
  return items;
}

size_t Value::size() const {
  if (is_object()) return Access::unwrap(*this).get_object().value().size();
  if (!is_array()) reject("an array");
  return Access::unwrap(*this).get_array().value().size();
}

std::vector<Value::Member> Value::members() const {
  if (!is_object()) reject("an object");
  const simdjson::dom::object object = Access::unwrap(*this).get_object().value();
  std::vector<Member> members;
  members.reserve(object.size());
  for (const auto member : object) members.emplace_back(member.key, Access::wrap(tree_, member.value));
  return members;
}

std::string Value::path() const {
  const std::string steps = Access::relative_path(*this);
  if (steps.starts_with('.')) return steps.substr(1);
  return (tree_ == nullptr ? "the value" : tree_->name) + steps;
}

void Value::reject(std::string_view expected) const {
  if (type() == Type::absent) throw Error("{} is missing; it must be {}", path(), expected);
  const std::string actual = is_object() ? "an object" : is_array() ? "an array" : printable(dump(), 40);
  throw Error("{} must be {}, not {}", path(), expected, actual);
}

void Value::write(Writer& out) const {
  if (is_object()) {
    out.begin_object();
    for (const auto& [key, member] : members()) member.write(out.key(key));
    out.end();
  } else if (is_array()) {
    out.begin_array();
    for (const Value& item : items()) item.write(out);
    out.end();
  } else if (is_text()) {
    out.value(text());
  } else if (is_flag()) {
    out.value(flag());
  } else if (!is_number()) {
    out.value(nullptr);
  } else if (const Element element = Access::unwrap(*this); element.type() == ElementType::DOUBLE) {
    out.value(number());
  } else if (element.type() == ElementType::INT64) {
    out.value(element.get_int64().value());
  } else {
    out.value(element.get_uint64().value());
  }
}

std::string Value::dump(Spacing spacing) const {
  Writer out(spacing);
  write(out);
  return out.take();
}

Document::Document(std::string_view text, std::string_view name) : tree_(std::make_unique<Value::Tree>()) {
  tree_->name = name;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // Windows tools write a byte order mark.
  std::string repaired;
  repaired.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  repaired = text;
  repair_surrogates(repaired);

  simdjson::dom::parser parser;
  simdjson::error_code error =
      parser.allocate(repaired.size(), kMaxDepth + 1);  // It counts the document too.
  if (error == simdjson::SUCCESS) error = parser.parse_into_document(tree_->document, repaired).error();
  if (error == simdjson::SUCCESS) return;
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  throw Error("{} is not valid JSON: {}", name,
              find_syntax_error(text).value_or(simdjson::error_message(error)));
}

Document Document::request(std::string_view text, size_t most_values) {
  constexpr std::string_view kName = "the request's body";
  if (text.size() > most_values && count_values(text) > most_values)
    throw Error("{} has more than {} JSON values; send less in one request", kName, most_values);
  Document document(text, kName);
  if (!document.root().is_object()) document.root().reject("a JSON object");
  if (const auto repeated = find_repeated_key(document.tree_->document.root()))
    throw Error("{} is given twice", Value::Access::wrap(document.tree_.get(), *repeated).path());
  return document;
}

Document::Document(Document&&) noexcept = default;
Document& Document::operator=(Document&&) noexcept = default;
Document::~Document() = default;

Value Document::root() const { return Value::Access::wrap(tree_.get(), tree_->document.root()); }

}  // namespace strata::json
