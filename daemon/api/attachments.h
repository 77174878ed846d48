// What becomes of one request's attachments: an image that the model can read joins the prompt, and anything
// else is refused or becomes a note.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/api/content.h"
#include "engine/serve/request/request.h"
#include "engine/serve/served_model.h"

namespace strata::api {

class Attachments {
 public:
  // The model must outlive it.
  Attachments(const serve::ServedModel& model, std::string client)
      : model_(model), client_(std::move(client)) {}

  // Writes a message's content. Call it for the messages in their order. If the attachments are `required`,
  // one that cannot be read is an Error.
  void write(const Content& content, bool required, text::Message& message);

  // Repeats each image's placeholder in the request's prompt, and moves the save points to match.
  void add_to(serve::Request& request) const;

 private:
  void add_image(const json::Value& attachment);
  [[nodiscard]] std::string note_for(const json::Value& attachment, const Error& cause) const;

  const serve::ServedModel& model_;
  std::string client_;
  std::vector<std::shared_ptr<const serve::Image>> images_;
  int64_t tokens_ = 0;
  int64_t decoded_pixels_ = 0;
  int64_t kept_pixels_ = 0;
};

}  // namespace strata::api
