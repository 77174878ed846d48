// The tags of a tool call, which the parser reads and the grammar demands.
#pragma once

#include <string_view>

namespace strata::tools {

inline constexpr std::string_view kOpenCall = "<tool_call>";
inline constexpr std::string_view kCloseCall = "</tool_call>";
inline constexpr std::string_view kOpenFunction = "<function=";
inline constexpr std::string_view kCloseFunction = "</function>";
inline constexpr std::string_view kOpenParameter = "<parameter=";
inline constexpr std::string_view kCloseParameter = "</parameter>";

}  // namespace strata::tools
