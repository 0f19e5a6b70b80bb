#pragma once

#include <span>

#include "proto/job_schema.h"
#include "proto/plan.pb.h"

namespace tessera {

// Cuts every table into tiles and gives each tile a rank. Pure.
//
// `workers_per_host` holds at least one positive count. Ranks run through the first host, then the
// second, and so on. `sparse_optimizer` decides how much state lies beside the weights.
//
// A named sharding always cuts as far as the table's width allows, and only the owners are chosen.
// `auto` keeps a table whole unless it exceeds one worker's share of all tables' bytes, and then
// cuts it in rows. It never cuts columns, which would change what a per-row optimizer computes.
v1::Plan MakePlan(const JobSchema& schema, const v1::OptimizerSpec& sparse_optimizer,
                  std::span<const int> workers_per_host);

}  // namespace tessera
