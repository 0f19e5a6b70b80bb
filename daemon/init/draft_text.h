#pragma once

#include <string>

#include "daemon/init/draft.h"

namespace tessera {

// The job as a YAML file with its comments. It reads back as the same job.
std::string DraftText(const JobDraft& draft);

}  // namespace tessera
