#include "daemon/api/attachments.h"

#include <algorithm>

#include "daemon/api/image_part.h"
#include "engine/base/strings.h"
#include "engine/image/decode.h"

namespace strata::api {
namespace {

using serve::RequestError;

// A few bytes can stand for thousands of tokens and millions of pixels, so these bound a request's work.
constexpr size_t kMostImages = 1000;
constexpr int64_t kMostDecodedPixels = 16 * image::kMostPixels;
// A waiting request holds only so many. The others are decoded again when the tower wants them.
constexpr int64_t kMostKeptPixels = 16 << 20;

}  // namespace

void Attachments::write(const Content& content, bool required, text::Message& message) {
  std::string& text = message.content;
  const auto append = [&](std::string_view more, bool apart) {
    const bool follows_image = !message.images.empty() && message.images.back() == text.size();
    apart && !follows_image ? append_paragraph(text, more) : void(text += more);
  };
  for (const Content::Part& part : content.parts) {
    if (!part.attachment) {
      append(part.text, part.apart);
      continue;
    }
    try {
      add_image(part.attachment);
      message.images.push_back(text.size());
    } catch (const RequestError&) {
      throw;
    } catch (const Error& error) {
      if (required) refuse_attachment(part.attachment, error.what());
      append(note_for(part.attachment, error), /*apart=*/true);
    }
  }
}

std::string Attachments::note_for(const json::Value& attachment, const Error& cause) const {
  const std::string type = printable(attachment_type(attachment));
  if (!model_.obstacle_to_images().empty())
    return fmt::format("[An attachment ({}) is left out, since you can read only text.]", type);
  return fmt::format("[An attachment ({}) is left out: {}.]", type, cause.what());
}

void Attachments::add_image(const json::Value& attachment) {
  const std::string_view obstacle = model_.obstacle_to_images();
  if (!obstacle.empty() || !is_image(attachment)) {
    throw Error("its type is \"{}\", and {}", printable(attachment_type(attachment)),
                is_image(attachment) ? obstacle
                : obstacle.empty()
                    ? "only text and images can be read, and a picture must be sent as an image"
                    : "only text can be read");
  }
  if (images_.size() == kMostImages)
    throw RequestError(RequestError::Kind::invalid,
                       fmt::format("a request may have at most {} images", kMostImages));

  const serve::ImageReader& reader = *model_.image_reader;
  ImagePart part = read_image_part(attachment);
  serve::Image image = reader.measure(std::move(part.file), part.low_detail);
  // Past the context it is only counted, since no such request runs.
  if (tokens_ + image.tokens() <= model_.context && !reader.has_checked(image, client_)) {
    if (decoded_pixels_ += image.file_pixels; decoded_pixels_ > kMostDecodedPixels) {
      throw RequestError(RequestError::Kind::invalid,
                         fmt::format("a request's new images may have {} pixels in all; scale them down",
                                     kMostDecodedPixels));
    }
    kept_pixels_ += image.size.area();
    reader.check(image, client_, /*keep_pixels=*/kept_pixels_ <= kMostKeptPixels);
  }
  tokens_ += image.tokens();
  images_.push_back(std::make_shared<const serve::Image>(std::move(image)));
}

void Attachments::add_to(serve::Request& request) const {
  if (images_.empty()) return;
  if (const size_t shown = std::ranges::count(request.prompt, model_.image_token); shown != images_.size()) {
    throw Error(
        "the chat template shows {} images where there are {}; start stratad with another chat-template",
        shown, images_.size());
  }
  std::vector<Token> prompt;
  auto save_point = request.save_points.begin();
  for (int index = 0; index < std::ssize(request.prompt); ++index) {
    const auto length = static_cast<int>(prompt.size());
    if (save_point != request.save_points.end() && *save_point == index) *save_point++ = length;
    int count = 1;
    if (request.prompt[index] == model_.image_token) {
      const serve::Image& image = *images_[request.image_spans.size()];
      request.image_spans.push_back({length, image.rows, image.columns});
      count = image.tokens();
    }
    prompt.insert(prompt.end(), count, request.prompt[index]);
  }
  request.prompt = std::move(prompt);
  request.images = images_;
}

}  // namespace strata::api
