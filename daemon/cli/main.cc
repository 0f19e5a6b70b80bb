// Reads the command line, runs one command and turns its outcome into an exit code.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "daemon/cli/commands.h"
#include "daemon/cli/terminal.h"
#include "daemon/launcher/launch_flags.h"
#include "daemon/rpc/rpc_error.h"
#include "daemon/spec/names.h"
#include "daemon/spec/source_map.h"
#include "version.h"

namespace tessera {
namespace {

ExitCode RunSynth(const Arguments& arguments) {
  PrintValue("job_file", WriteSynthetic(arguments.synth).string(), arguments.json);
  return ExitCode::kSuccess;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("tessera ") + kVersion);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer(
        "Example:\n  tessera synth --out demo\n  tessera train demo/job.yaml --workers 2\n\n"
        "Exit codes: 0 success, 1 the job or request failed, 2 bad usage or a bad job file.");
    AddTrain();
    AddPlan();
    AddSynth();
    AddServe();
    AddLaunch();
    AddClientCommands();
  }

  ExitCode Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitCode::kSuccess;
    } catch (const CLI::ParseError& error) {
      throw std::invalid_argument(Explain(error));
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return ExitCode::kBadUsage;
    }
    return commands_.at(app_.get_subcommands()[0]->get_name())(arguments_);
  }

 private:
  using Command = ExitCode (*)(const Arguments&);

  std::string Explain(const CLI::ParseError& error) const {
    std::string cause = error.what();
    if (!cause.ends_with('.')) cause += '.';
    if (!app_.get_subcommands().empty()) {
      return cause + " See `tessera " + app_.get_subcommands()[0]->get_name() + " --help`.";
    }
    const std::vector<std::string> words = app_.remaining();
    if (words.empty() || words[0].starts_with('-')) return cause + " See `tessera --help`.";
    std::vector<std::string> names;
    names.reserve(commands_.size());
    for (const auto& [name, command] : commands_)
      names.push_back(name);
    return "there is no command \"" + words[0] + "\". Did you mean \"" +
           NearestName(words[0], names) + "\"? `tessera --help` lists them.";
  }

  CLI::App& Add(const std::string& name, Command command, const std::string& description,
                const std::string& example) {
    commands_[name] = command;
    return *app_.add_subcommand(name, description)->footer("Example:\n  " + example);
  }

  void AddJson(CLI::App& command) {
    command.add_flag("--json", arguments_.json, "Print the result as JSON");
  }

  void AddCoordinator(CLI::App& command) {
    command.add_option("--coordinator", arguments_.coordinator, "Where `tessera serve` listens")
        ->type_name("HOST:PORT")
        ->envname("TESSERA_COORDINATOR")
        ->capture_default_str();
  }

  void AddJob(CLI::App& command, const std::string& default_workers, int most_workers) {
    command.add_option("JOB", arguments_.job_file, "A job file, in YAML or JSON")
        ->type_name("")
        ->required();
    command.add_option("--workers", arguments_.workers, "Default: " + default_workers)
        ->check(CLI::Range(1, most_workers))
        ->option_text("N");
    command.add_option("--set", arguments_.overrides, "Change a field of the job; may be repeated")
        ->allow_extra_args(false)
        ->option_text("FIELD=VALUE");
  }

  void AddOut(CLI::App& command, const std::string& default_out) {
    command.add_option("--out", arguments_.out, "The job's folder. Default: " + default_out)
        ->type_name("DIR");
  }

  void AddTrain() {
    CLI::App& train = Add("train", RunTrain, "Train a job on this host, in one command",
                          "tessera train job.yaml --workers 2 --out runs/a --set train.epochs=3");
    AddJob(train, "one for each GPU, or for each replica", 1024);
    AddOut(train, "runs/NAME-DATE-TIME");
    train.add_option("--device", arguments_.device, "auto (the default), cpu or cuda")
        ->type_name("KIND");
    AddJson(train);
  }

  void AddPlan() {
    CLI::App& plan =
        Add("plan", RunPlan, "Show a job's tiles, predicted time and memory, and what is pipelined",
            "tessera plan job.yaml --workers 64 --hosts 8 --device cuda --memory 80GiB\n\n"
            "Hosts are like this one in all that is left out. Exits with 1 if the job cannot fit.");
    AddJob(plan, "as for train, on each host", 1 << 16);
    DescribedCluster& cluster = arguments_.cluster;
    plan.add_option("--hosts", cluster.hosts, "They share the workers evenly. Default: 1")
        ->check(CLI::Range(1, 1 << 16))
        ->option_text("N");
    plan.add_option("--device", arguments_.device, "auto (the default), cpu or cuda")
        ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
        ->option_text("KIND");
    plan.add_option("--memory", cluster.memory_bytes, "Of each worker's device, as in 80GiB")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
        ->check(CLI::Range(uint64_t{1} << 20, uint64_t{1} << 60))
        ->option_text("SIZE");
    plan.add_option("--threads", cluster.threads, "Of each worker. Default: its share of the cores")
        ->check(CLI::Range(1, 4096))
        ->option_text("N");
    const auto add_link = [&](const char* name, double& speed, const char* help) {
      plan.add_option(name, speed, help)->check(CLI::Range(1e-6, 1e6))->option_text("GB/s");
    };
    add_link("--link-within", cluster.link_within, "A worker's speed to others on its host");
    add_link("--link-between", cluster.link_between, "A worker's speed to other hosts");
    AddJson(plan);
  }

  void AddSynth() {
    CLI::App& synth = Add("synth", RunSynth, "Write a synthetic click log, and a job file for it",
                          "tessera synth --out demo --samples 1000000 --table-rows 50000,2000");
    SynthOptions& options = arguments_.synth;
    synth.add_option("--out", options.out, "The folder to write")->type_name("DIR")->required();
    const auto add = [&](const char* name, auto& value, const char* help) {
      return synth.add_option(name, value, help)->capture_default_str();
    };
    add("--samples", options.samples, "Rows to train on");
    add("--eval-samples", options.eval_samples, "Rows to evaluate on; may be 0");
    add("--seed", options.seed, "The same options give the same rows");
    add("--dense-features", options.dense_features, "Numeric columns");
    add("--table-rows", options.table_rows, "One sparse feature and table for each entry")
        ->delimiter(',');
    add("--dim", options.dim, "The embeddings' dimension");
    add("--bag-sizes", options.bag_sizes, "Ids in a bag, for each table; a shorter list repeats")
        ->delimiter(',');
    synth.add_flag("--fixed-lengths", options.fixed_lengths,
                   "Give every bag exactly its size, not 0 to twice that");
    add("--zipf", options.zipf, "The exponent of the ids' distribution; 0 is uniform");
    add("--weighted-share", options.weighted_share, "The share of sparse features with weights");
    add("--batch-size", options.batch_size, "The job's batch size");
    static const std::map<std::string, SynthFormat> kFormats = {
        {"parquet", SynthFormat::kParquet}, {"csv", SynthFormat::kCsv}, {"tsv", SynthFormat::kTsv}};
    const auto set_format = [&options](const std::string& name) {
      options.format = kFormats.at(name);
    };
    synth
        .add_option_function<std::string>("--format", set_format,
                                          "parquet (the default), csv or tsv")
        ->check(CLI::IsMember(kFormats))
        ->option_text("NAME");
    AddJson(synth);
  }

  void AddServe() {
    CLI::App& serve = Add("serve", RunServe, "Run the coordinator, and print its address",
                          "tessera serve --state ~/tessera-state");
    serve.add_option("--state", arguments_.state_dir, "Holds the jobs that have no --out")
        ->type_name("DIR")
        ->required();
    serve.add_option("--listen", arguments_.listen, "Port 0 takes any free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    AddJson(serve);
  }

  void AddLaunch() {
    CLI::App& launch =
        Add("launch", RunLaunch, "Start and supervise this host's workers, with torchrun's flags",
            "tessera launch --nproc-per-node gpu --coordinator 10.0.0.1:29700\n\n"
            "A flag that is left out is read from PET_<FLAG>, such as PET_NPROC_PER_NODE.");
    AddCoordinator(launch);
    for (const LaunchFlag& flag : KnownLaunchFlags())
      AddLaunchFlag(launch, flag);
    const auto refuse_script = [](const std::vector<std::string>& words) {
      throw CLI::ValidationError("\"" + words[0] +
                                 "\": unlike torchrun, launch takes no script. It starts "
                                 "tessera-worker, and jobs come from `tessera submit`.");
    };
    launch.add_option_function<std::vector<std::string>>("SCRIPT", refuse_script)->group("");
  }

  void AddLaunchFlag(CLI::App& launch, const LaunchFlag& flag) {
    const std::string name(flag.name);
    std::string names = "--" + name;
    if (flag.letter != 0) names += std::string(",-") + flag.letter;
    const auto store = [this, name](const std::string& value) {
      arguments_.launch_flags[name] = value;
    };
    const std::string help(flag.help);
    CLI::Option* option = nullptr;
    if (flag.value_name.empty()) {
      option = launch.add_flag_callback(names, [store] { store("1"); }, help);
    } else {
      option = launch.add_option_function<std::string>(names, store, help)
                   ->type_name(std::string(flag.value_name))
                   ->default_str(std::string(flag.fallback))
                   ->take_last();
    }
    if (flag.refused) option->group("");
  }

  void AddClientCommands() {
    CLI::App& submit = Add("submit", RunSubmit, "Queue a job, print its id and follow it",
                           "tessera submit job.yaml --workers 4 --no-wait");
    AddJob(submit, "the whole pool", 1 << 20);
    AddOut(submit, "jobs/ID in the coordinator's --state");
    submit.add_flag("--no-wait", arguments_.no_wait, "Return once the job is queued");

    CLI::App& list = Add("list", RunList, "List the jobs, oldest first", "tessera list --workers");
    list.add_flag("--workers", arguments_.list_workers, "List the pool's workers instead");

    CLI::App& status = Add("status", RunStatus, "Describe a job", "tessera status j1f0c9a3e77b2");
    CLI::App& watch = Add("watch", RunWatch, "Follow a job to its end; --json prints each change",
                          "tessera watch j1f0c9a3e77b2");
    CLI::App& cancel = Add("cancel", RunCancel, "Stop a job", "tessera cancel j1f0c9a3e77b2");
    cancel.add_flag("--no-wait", arguments_.no_wait, "Return before its workers have stopped");

    CLI::App& sync = Add("sync", RunSync, "Change how often a job's replicas are averaged",
                         "tessera sync j1f0c9a3e77b2 --interval 10");
    sync.add_option("--interval", arguments_.sync_interval, "Batches between syncs; 0 is never")
        ->option_text("N")
        ->required();
    sync.add_flag("--no-wait", arguments_.no_wait, "Return before the job has adopted it");

    for (CLI::App* command : {&status, &watch, &cancel, &sync}) {
      command->add_option("ID", arguments_.job_id, "The job's id")->type_name("")->required();
    }
    for (CLI::App* command : {&submit, &list, &status, &watch, &cancel, &sync}) {
      AddCoordinator(*command);
      AddJson(*command);
    }
  }

  CLI::App app_{"Trains recommendation models with sharded embedding tables.", "tessera"};
  Arguments arguments_;
  std::map<std::string, Command> commands_;
};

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
    const ExitCode code = CommandLine().Run(argc, argv);
    CheckResultsWritten();
    return code;
  } catch (const JobFileError& error) {
    // It starts with FILE:LINE, for editors to follow.
    PrintNote(Printable(error.what()));
    return ExitCode::kBadUsage;
  } catch (const std::invalid_argument& error) {
    return Fail(error, ExitCode::kBadUsage);
  } catch (const RpcError& error) {
    const bool is_usage = error.code() == RpcCode::kInvalidArgument;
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
