#pragma once

// A job's checkpoints, restarts and origin, written for people.

#include <string>
#include <vector>

#include "daemon/cli/text_table.h"
#include "proto/job.pb.h"

namespace tessera {

// Such as `step 200, 1.5 GiB, in runs/a/checkpoints/step-200; training paused for 0.21s`.
std::string CheckpointLine(const v1::Checkpoint& checkpoint);

// The three below give rows of a label, which may be empty, and a text.

// Where the attempt resumed, what it passed over, and what a warm start loaded.
std::vector<TextRow> OriginRows(const v1::Origin& origin);

// The cause, and the end of the worker's log.
std::vector<TextRow> InterruptionRows(const v1::Interruption& interruption);

// All that a job's report says on these matters.
std::vector<TextRow> RecoveryRows(const v1::Job& job);

}  // namespace tessera
