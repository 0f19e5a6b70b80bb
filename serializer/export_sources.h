#pragma once

// Exports of what a job has left in its folder. Both throw as their reader and ExportWriter do.

#include <string>

#include "serializer/checkpoint_reader.h"
#include "serializer/export_files.h"
#include "serializer/export_reader.h"

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

// Replicas are averaged. `job` wrote the checkpoint or resumed from it. It has the tables' type and
// the vocabularies' paths, so that no path in a manifest is ever opened.
void ExportCheckpoint(const CheckpointReader& checkpoint, const v1::JobSpec& job,
                      const std::string& job_id, ExportSink& sink);

// The same from `job`'s own export, which has been verified. Throws std::runtime_error if that has
// lost what the wanted type would keep.
void ExportAgain(const ExportReader& exported, const v1::JobSpec& job, ExportSink& sink);

}  // namespace tessera
