#include "isolate.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

namespace lanewise::selftest {
namespace {

[[noreturn]] void run_child(const std::function<bool()>& body, int output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  bool succeeded = false;
  try {
    succeeded = body();
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
  std::fflush(nullptr);
  // Destructors could wait for a GPU that has stopped.
  _exit(succeeded ? 0 : 1);
}

/// Returns whether the other end was closed in time.
bool read_all(int input, std::string& text, std::chrono::milliseconds patience) {
  std::array<char, 4096> bytes{};
  for (pollfd watched{input, POLLIN, 0};;) {
    const int ready = poll(&watched, 1, static_cast<int>(patience.count()));
    if (ready == 0) return false;
    const ssize_t count = ready < 0 ? -1 : read(input, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return true;
    text.append(bytes.data(), static_cast<std::size_t>(count));
  }
}

}  // namespace

Ending isolate(const std::function<bool()>& body, std::chrono::milliseconds patience) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a check");
  if (child == 0) run_child(body, ends[1]);
  close(ends[1]);
  Ending ending{};
  const bool ended = read_all(ends[0], ending.output, patience);
  close(ends[0]);
  if (!ended) {
    // Not waited for: a process can outlive this signal for as long as its GPU is stuck.
    kill(child, SIGKILL);
    ending.output += fmt::format("stopped after {} s with no progress\n",
                                 std::chrono::duration<double>(patience).count());
    return ending;
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) ending.output += fmt::format("ended by signal {}\n", WTERMSIG(status));
  ending.succeeded = status == 0;
  return ending;
}

}  // namespace lanewise::selftest
