#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "daemon/planner/planner.h"

namespace tessera {

using Embedding = v1::EmbeddingSpec;

inline constexpr double kGibibyte = 1 << 30;

// A job with SGD and evenly drawn ids, as if it had been normalized and sampled.
struct Case {
  Case() {
    job.mutable_train()->set_batch_size(4096);
    job.mutable_optimizer()->mutable_sparse()->mutable_sgd();
    v1::HeadSpec& head = *job.mutable_model()->mutable_graph()->add_heads();
    head.set_name("click");
    head.set_label("click");
    head.set_input("sparse");
    head.set_loss(v1::HeadSpec::LOGISTIC);
    head.set_weight(1);
    parallel().set_pipeline(v1::ParallelSpec::SPARSE_DIST);
    parallel().set_replicas(1);
    parallel().set_sync_interval_batches(1);
    parallel().set_pipeline_postproc(true);
  }

  v1::ParallelSpec& parallel() { return *job.mutable_parallel(); }
  v1::OptimizerSpec& optimizer() { return *job.mutable_optimizer()->mutable_sparse(); }

  v1::FeatureSpec& AddTable(int64_t rows, int dim, Embedding::Sharding sharding = Embedding::AUTO,
                            double bag_length = 1) {
    v1::FeatureSpec& feature = *job.add_features();
    feature.add_columns("t" + std::to_string(data.tables.size()));
    Embedding& table = *feature.mutable_embedding();
    table.set_table(feature.columns(0));
    table.set_rows(rows);
    table.set_dim(dim);
    table.set_sharding(sharding);
    table.set_pooling(Embedding::SUM);
    table.set_dtype(Embedding::FP32);
    data.tables.emplace_back();
    data.bag_lengths.push_back(bag_length);
    return feature;
  }

  // Makes the feature a sequence, which the head reads through a pool.
  void Unpool(v1::FeatureSpec& feature, int max_length) {
    feature.mutable_embedding()->set_pooling(Embedding::NONE);
    feature.add_transforms()->mutable_truncate()->set_max_length(max_length);
    v1::ModelSpec::Graph& graph = *job.mutable_model()->mutable_graph();
    v1::BlockSpec& pool = *graph.add_blocks();
    pool.set_name("mean");
    pool.add_inputs(feature.columns(0));
    pool.mutable_pool()->set_mode(v1::BlockSpec::Pool::MEAN);
    graph.mutable_heads(0)->set_input("mean");
  }

  // Of the table that was added last.
  void AddFeature(const std::string& name) {
    const Embedding table = job.features().rbegin()->embedding();
    v1::FeatureSpec& feature = *job.add_features();
    feature.add_columns(name);
    *feature.mutable_embedding() = table;
    data.bag_lengths.push_back(1);
  }

  v1::PlanReport On(const Hardware& hardware) const { return MakePlan(job, data, hardware); }
  v1::Plan PlanOn(const std::vector<int>& hosts) const {
    return On({.workers_per_host = hosts}).plan();
  }

  v1::JobSpec job;
  DataProfile data = {.sampled_rows = 1};
};

inline Hardware Gpus(const std::vector<int>& hosts, double total_gibibytes, double free_gibibytes) {
  Hardware hardware = {.gpus = true, .workers_per_host = hosts};
  for (int rank = 0; rank < std::reduce(hosts.begin(), hosts.end()); ++rank) {
    hardware.memories.push_back({"GPU " + std::to_string(rank),
                                 true,
                                 total_gibibytes * kGibibyte,
                                 free_gibibytes * kGibibyte,
                                 {rank}});
  }
  return hardware;
}

}  // namespace tessera
