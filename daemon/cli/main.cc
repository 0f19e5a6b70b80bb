// Runs one command, and turns its outcome into an exit code.

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "daemon/cli/commands.h"
#include "daemon/cli/terminal.h"
#include "daemon/rpc/rpc_error.h"
#include "daemon/spec/source_map.h"

namespace tessera {
namespace {

// As with torchrun, --nproc_per_node is --nproc-per-node.
void HyphenateFlags(int argc, char** argv) {
  for (char* const word : std::span(argv, argc)) {
    const std::string_view text = word;
    if (text == "--") return;
    if (text.starts_with("--")) {
      std::replace(word, word + std::min(text.size(), text.find('=')), '_', '-');
    }
  }
}

ExitCode Fail(const std::exception& error, ExitCode code) {
  PrintNote(std::string("tessera: ") + error.what());
  return code;
}

ExitCode Main(int argc, char** argv) {
  try {
    HyphenateFlags(argc, argv);
    const ExitCode code = RunCommandLine(argc, argv);
    CheckResultsWritten();
    return code;
  } catch (const JobFileError& error) {
    // It starts with FILE:LINE, for editors to follow.
    PrintNote(Printable(error.what()));
    return ExitCode::kBadUsage;
  } catch (const std::invalid_argument& error) {
    return Fail(error, ExitCode::kBadUsage);
  } catch (const RpcError& error) {
    const bool is_usage =
        error.code() == RpcCode::kInvalidArgument || error.reason() == "NOT_RESUMABLE";
    return Fail(error, is_usage ? ExitCode::kBadUsage : ExitCode::kFailure);
  } catch (const std::exception& error) {
    return Fail(error, ExitCode::kFailure);
  }
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  return static_cast<int>(tessera::Main(argc, argv));
}
