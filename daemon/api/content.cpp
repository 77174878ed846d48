#include "daemon/api/content.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "daemon/api/fields.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;

// Empty for an attachment or a document.
std::optional<std::string> text_of(const Value& part) {
  const std::string_view type = part["type"].text();
  if (type == "text" || type.ends_with("_text")) return std::string(part["text"].text());
  if (type == "refusal") return std::string(part["refusal"].text());
  if (type == "tool_reference") return tool_note(part["tool_name"].text());
  if (type != "search_result") return std::nullopt;
  return fmt::format("{} ({})\n{}", part["title"].text(), part["source"].text(),
                     read_paragraphs(part["content"]));
}

// Absent unless the part is a document that holds its text.
Value content_of_document(const Value& part) {
  if (part["type"].text() != "document") return {};
  const std::string_view type = part["source"]["type"].text();
  if (type != "text" && type != "content") return {};
  const Value content = part["source"][type == "text" ? "data" : "content"];
  if (!content) content.reject("the document's text");
  return content;
}

}  // namespace

void append_paragraph(std::string& out, std::string_view text) {
  out.append(out.empty() || text.empty() ? "" : "\n\n").append(text);
}

std::string tool_note(std::string_view name) { return fmt::format("The tool {} can be called.", name); }

void Content::add(const Value& part, bool apart) {
  if (std::optional<std::string> own = text_of(part)) {
    parts.push_back({.text = std::move(*own), .apart = apart});
  } else if (const Value inner = content_of_document(part)) {
    for (const char* name : {"title", "context"}) parts.push_back({std::string(part[name].text_or(""))});
    std::ranges::move(read_content(inner).parts, std::back_inserter(parts));
  } else {
    parts.push_back({.attachment = part});
  }
}

void Content::start_with_images(const Value& images) {
  if (!images) return;
  std::vector<Part> first;
  for (const Value& image : images.items()) {
    if (!image.is_text()) image.reject("an image in base64");
    first.push_back({.attachment = image});
  }
  parts.insert(parts.begin(), first.begin(), first.end());
}

bool Content::empty() const {
  return std::ranges::all_of(parts, [](const Part& part) { return part.text.empty() && !part.attachment; });
}

std::string Content::only_text() const {
  std::string text;
  for (const Part& part : parts) {
    if (part.attachment) {
      refuse_attachment(part.attachment, fmt::format("its type is \"{}\", and only text can stand there",
                                                     printable(attachment_type(part.attachment))));
    }
    part.apart ? append_paragraph(text, part.text) : void(text += part.text);
  }
  return text;
}

Content read_content(const Value& content, bool apart) {
  if (content.is_text()) return Content(std::string(content.text()));
  if (!content.is_array()) content.reject("a string or a list of text parts");
  Content result;
  for (const Value& part : content.items()) result.add(part, apart);
  return result;
}

std::string read_paragraphs(const Value& content) { return read_content(content).only_text(); }

std::string_view attachment_type(const Value& attachment) {
  return attachment.is_text() ? "image" : attachment["type"].text();
}

bool is_image(const Value& attachment) {
  const std::string_view type = attachment_type(attachment);
  return type == "image" || type == "image_url" || type == "input_image";
}

// Claude Code leaves the attachment out on these very words. On others it sends it with every later question.
void refuse_attachment(const Value& attachment, std::string_view reason) {
  if (!is_image(attachment) && attachment_type(attachment) != "document") unsupported(attachment, reason);
  throw Error("Could not process {} at {}: {}", is_image(attachment) ? "image" : "PDF", attachment.path(),
              reason);
}

}  // namespace strata::api
