// The content of a message or of a tool's result: a string, or a list of typed parts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json/reader.h"

namespace strata::api {

// Adds `text` after a blank line, if both have any.
void append_paragraph(std::string& out, std::string_view text);

// What the model reads where a tool is made known to it.
std::string tool_note(std::string_view name);

struct Content {
  struct Part {
    std::string text;
    json::Value
        attachment;     // in the place of text: a part such as an image, or a string of Ollama's `images`
    bool apart = true;  // It starts a paragraph, unless it follows an image.
  };

  Content() = default;
  explicit Content(std::string text) : parts{{std::move(text)}} {}

  void add(const json::Value& part, bool apart = true);
  // Puts Ollama's list of images, if there is one, before the other parts.
  void start_with_images(const json::Value& images);
  [[nodiscard]] bool empty() const;
  // An Error that names the first attachment and its type, if there is one.
  [[nodiscard]] std::string only_text() const;

  std::vector<Part> parts;
};

Content read_content(const json::Value& content, bool apart = true);

// For content that may have nothing but text.
std::string read_paragraphs(const json::Value& content);

// Its type, as the dialect names it.
std::string_view attachment_type(const json::Value& attachment);
bool is_image(const json::Value& attachment);
[[noreturn]] void refuse_attachment(const json::Value& attachment, std::string_view reason);

}  // namespace strata::api
