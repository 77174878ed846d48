#include "ctl/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <utility>

namespace strata::ctl {
namespace {

// Asks the terminal to put marks around what is pasted, or to stop that. A signal handler may call it.
void mark_pastes(bool on) {
  const std::string_view request = on ? "\x1b[?2004h" : "\x1b[?2004l";
  if (isatty(STDERR_FILENO) == 0) return;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, request.data(), request.size());
}

// Called at the opening mark.
unsigned char insert_paste(EditLine* editor, int /*key*/) {
  constexpr std::wstring_view kClosingMark = L"\x1b[201~";
  std::wstring text;
  for (wchar_t next = 0; !text.ends_with(kClosingMark);) {
    if (el_wgetc(editor, &next) != 1) return CC_EOF;
    text += next == L'\r' ? L'\n' : next;
  }
  text.resize(text.size() - kClosingMark.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

char* prompt_of(EditLine* editor) {
  void* prompt = nullptr;
  el_get(editor, EL_CLIENTDATA, &prompt);
  return static_cast<std::string*>(prompt)->data();
}

// libedit has restored the terminal's modes by the time that this runs.
void leave(int /*signal*/) {
  mark_pastes(false);
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, "\n", 1);
  _exit(0);
}

EditLine* start_editor() {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // In the C locale libedit would drop all that is not ASCII.
  return el_init("stratactl", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor(TypedLines typed)
    : typed_(std::move(typed)), history_(history_init(), history_end), editor_(start_editor(), el_end) {
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kRememberedLines);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  for (const std::string& line : typed_.read()) history(history_.get(), &event, H_ENTER, line.c_str());

  EditLine* editor = editor_.get();
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_CLIENTDATA, &prompt_);
  el_set(editor, EL_PROMPT, prompt_of);
  el_wset(editor, EL_ADDFN, L"paste", L"Insert what was pasted", insert_paste);  // el_set would leak these.
  constexpr std::pair<const char*, const char*> kKeys[] = {
      {"\\e[200~", "paste"},         {"\\e[3~", "ed-delete-next-char"},
      {"\\e[1~", "ed-move-to-beg"},  {"\\e[4~", "ed-move-to-end"},
      {"\\e[1;5C", "em-next-word"},  {"\\e[1;5D", "ed-prev-word"},
      {"^W", "ed-delete-prev-word"}, {"^R", "em-inc-search-prev"},
      {"^@", "em-delete-or-list"},  // This is what becomes of a Ctrl-D that was typed during a reply.
  };
  for (const auto& [key, action] : kKeys) el_set(editor, EL_BIND, key, action, nullptr);
  el_source(editor, nullptr);  // ~/.editrc
}

std::optional<std::string> LineEditor::read(std::string prompt) {
  prompt_ = std::move(prompt);
  const auto previous_handler = std::signal(SIGINT, leave);
  mark_pastes(true);
  el_set(editor_.get(), EL_PREP_TERM, 1);  // Or keys typed just after the prompt would miss the editor.
  int length = 0;
  const char* typed = el_gets(editor_.get(), &length);
  mark_pastes(false);
  std::signal(SIGINT, previous_handler);
  if (typed == nullptr || length <= 0) return std::nullopt;

  std::string line(typed);
  if (line.ends_with('\n')) line.pop_back();
  if (line.empty()) return line;
  HistEvent event;
  history(history_.get(), &event, H_ENTER, line.c_str());
  typed_.add(line);
  return line;
}

}  // namespace strata::ctl
