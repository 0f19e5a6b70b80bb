#include <string>

#include "daemon/cli/commands.h"
#include "daemon/cli/terminal.h"
#include "daemon/init/draft.h"
#include "daemon/init/draft_text.h"
#include "daemon/spec/normalize.h"
#include "proto/message_json.h"

namespace tessera {

ExitCode RunInit(const Arguments& arguments) {
  const JobDraft draft = DraftJob(arguments.init);
  if (arguments.json) {
    PrintJson(ToJson(NormalizeJob(draft.job)));
  } else {
    PrintResult(DraftText(draft));
  }
  // The job usually goes to a file unread, and JSON has no comments.
  for (const std::string& line : draft.left_out) {
    PrintNote("left out " + Printable(line));
  }
  if (const auto bad = draft.comments.find("data.max_bad_rows"); bad != draft.comments.end()) {
    PrintNote(bad->second);
  }
  return ExitCode::kSuccess;
}

}  // namespace tessera
