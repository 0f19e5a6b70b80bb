#include "daemon/launcher/supervisor.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <iterator>
#include <thread>
#include <vector>

#include "daemon/launcher/log_relay.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Matches;
using Strings = std::vector<std::string>;

// Supervises workers that run a shell script. Once each has printed "ready", it stops them with
// SIGTERM. One that prints "stuck PID" is condemned.
struct Launch {
  Launch(const std::string& script, std::map<std::string, std::string> flags) {
    const fs::path program = folder.Write("worker", "#!/bin/sh\n" + script);
    fs::permissions(program, fs::perms::owner_all);
    flags.try_emplace("nproc-per-node", "2");
    flags.try_emplace("device", "cpu");
    flags.try_emplace("max-restarts", "0");
    flags.try_emplace("restart-backoff", "0.01");
    const Environment environment = {{"TESSERA_WORKER", program}, {"PATH", "/usr/bin:/bin"}};
    plan = PlanLaunch(LaunchFlags(flags, {}), environment, ProbeMachine());
  }

  int Run() {
    size_t ready = 0;
    std::optional<Supervisor> supervisor;
    const auto on_line = [&](LogStream stream, const std::string& line) {
      (stream == LogStream::kOut ? out : err).push_back(line);
      if (line.ends_with("ready") && ++ready == plan.workers.size()) supervisor->Stop(SIGTERM);
      if (const size_t stuck = line.find("stuck "); stuck != std::string::npos) {
        supervisor->Condemn(getpid(), "it is no worker at all");
        supervisor->Condemn(std::stoi(line.substr(stuck + 6)), "it is stuck");
      }
    };
    const auto on_note = [&](const std::string& note) {
      notes.push_back(note);
      if (note.ends_with("follows in 600 s")) supervisor->Stop(SIGTERM);
    };
    supervisor.emplace(plan, "127.0.0.1:1",
                       SupervisorEvents{
                           .on_line = on_line,
                           .on_note = on_note,
                           .on_death = [&](const WorkerDeath& death) { deaths.push_back(death); },
                           .on_loss = [&](const std::string& loss) { losses.push_back(loss); },
                       });
    const int lost = supervisor->Run();
    for (Strings* lines : {&out, &err, &losses})
      std::ranges::sort(*lines);
    return lost;
  }

  ScratchFolder folder;
  LaunchPlan plan;
  Strings out;
  Strings err;
  Strings notes;
  Strings losses;
  std::vector<WorkerDeath> deaths;
};

std::string Contents(const fs::path& file) {
  std::ifstream stream(file);
  return {std::istreambuf_iterator<char>(stream), {}};
}

bool EndsSoon(const std::string& pid) {
  for (int tries = 0; tries < 3000; ++tries) {
    std::string stat;
    std::getline(std::ifstream("/proc/" + pid + "/stat"), stat);
    if (stat.empty() || stat.find(") Z ") != std::string::npos) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

TEST_CASE("lines stay whole, and get their rank") {
  Launch launch(R"(
      i=0
      while [ $i -lt 500 ]; do printf 'line of '; printf '%s\n' "$RANK"; i=$((i + 1)); done
      printf 'no end at %s' "$TESSERA_COORDINATOR" >&2)",
                {});
  launch.Run();
  CHECK(launch.out.size() == 1000);
  CHECK(std::ranges::count(launch.out, "[rank0]: line of 0") == 500);
  CHECK(std::ranges::count(launch.out, "[rank1]: line of 1") == 500);
  CHECK(launch.err == Strings{"[rank0]: no end at 127.0.0.1:1", "[rank1]: no end at 127.0.0.1:1"});
}

TEST_CASE("an endless line comes in pieces, and none of it is lost") {
  Launch launch("head -c 200000 /dev/zero",
                {{"nproc-per-node", "1"}, {"log-line-prefix-template", ""}});
  launch.Run();
  REQUIRE(launch.out.size() == 4);
  CHECK(launch.out[0].size() == 200'000 - (3 * LogRelay::kMaxLineBytes));
  CHECK(launch.out[3].size() == LogRelay::kMaxLineBytes);
}

TEST_CASE("streams go to files, the console or both") {
  const ScratchFolder logs;
  Launch launch("echo out; echo err >&2",
                {{"nproc-per-node", "3"},
                 {"log-dir", logs.path()},
                 {"redirects", "0:1"},
                 {"tee", "1:2"},
                 {"local-ranks-filter", "0,1"},
                 {"log-line-prefix-template", "${role_name}${local_rank} "}});
  launch.Run();
  CHECK(launch.out == Strings{"default1 out"});
  CHECK(launch.err == Strings{"default0 err", "default1 err"});
  const fs::path attempt = launch.plan.log_dir / "attempt_0";
  CHECK(launch.plan.log_dir.parent_path() == logs.path());
  CHECK(Contents(attempt / "0/stdout.log") == "out\n");
  CHECK(Contents(attempt / "1/stderr.log") == "err\n");
  CHECK_FALSE(fs::exists(attempt / "0/stderr.log"));
}

TEST_CASE("a loss says how the worker died") {
  Launch launch(R"(if [ "$RANK" = 0 ]; then exit 3; else kill -USR1 $$; fi)", {});
  CHECK(launch.Run() == 2);
  REQUIRE(launch.losses.size() == 2);
  CHECK_THAT(launch.losses[0], Matches(R"(rank 0 \(pid \d+\) exited with code 3, .* used up)"));
  CHECK_THAT(launch.losses[1], Matches(R"(rank 1 \(pid \d+\) was killed by SIGUSR1, .* used up)"));
}

TEST_CASE("a dead worker alone is replaced, while the restarts last") {
  const std::string script = R"(
      if [ "$RANK" = 1 ] && [ "$TORCHELASTIC_RESTART_COUNT" -lt 2 ]; then exit 1; fi
      echo "$TORCHELASTIC_RESTART_COUNT ready"
      exec sleep 600)";
  Launch enough(script, {{"max-restarts", "2"}});
  CHECK(enough.Run() == 0);
  CHECK(enough.out == Strings{"[rank0]: 0 ready", "[rank1]: 2 ready"});
  REQUIRE(enough.notes.size() == 2);
  CHECK_THAT(enough.notes[1], ContainsSubstring("exited with code 1; restart 2 of 2"));

  Launch too_few("echo started; exit 1", {{"max-restarts", "3"}});
  CHECK(too_few.Run() == 2);
  CHECK(too_few.out.size() == 8);
}

TEST_CASE("without a limit, only a worker that says it is hopeless stays dead") {
  Launch launch(R"(if [ "$TORCHELASTIC_RESTART_COUNT" -lt 12 ]; then exit 1; fi; exit 2)",
                {{"nproc-per-node", "1"}, {"max-restarts", "unlimited"}, {"restart-backoff", "0"}});
  CHECK(launch.Run() == 1);
  CHECK(launch.deaths.size() == 13);
  CHECK_THAT(launch.losses.at(0), ContainsSubstring("code 2, as any replacement would"));
}

TEST_CASE("a signal does not wait for a backoff") {
  Launch launch("exit 1", {{"nproc-per-node", "1"},
                           {"max-restarts", "9"},
                           {"restart-backoff", "600"},
                           {"max-restart-backoff", "600"}});
  CHECK(launch.Run() == 0);
  CHECK(launch.deaths.size() == 2);
}

TEST_CASE("a condemned worker is killed, frozen or not, and its death has the end of its log") {
  const std::string script = R"(
      if [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]; then echo ready; exec sleep 600; fi
      seq 100
      echo "stuck $$"
      kill -STOP $$)";
  Launch launch(script, {{"nproc-per-node", "1"}, {"max-restarts", "1"}});
  CHECK(launch.Run() == 0);
  REQUIRE(launch.deaths.size() == 2);
  const WorkerDeath& death = launch.deaths[0];
  CHECK(death.how == "was killed by its launcher, because it is stuck");
  CHECK(death.log_tail.starts_with("82\n83\n"));
  CHECK(death.log_tail.ends_with("100\nstuck " + std::to_string(death.pid) + "\n"));
  CHECK(launch.deaths[1].log_tail == "ready\n");
}

TEST_CASE("a signal is forwarded, and a worker that ignores it is killed") {
  Launch polite(R"(trap 'echo bye; exit 0' TERM; echo ready; while :; do sleep 0.05; done)", {});
  CHECK(polite.Run() == 0);
  CHECK(std::ranges::count(polite.out, "[rank1]: bye") == 1);
  CHECK(polite.notes.empty());

  Launch deaf("trap '' TERM; echo ready; exec sleep 600", {{"shutdown-timeout", "0.1"}});
  CHECK(deaf.Run() == 0);
  REQUIRE(deaf.notes.size() == 2);
  CHECK_THAT(deaf.notes[0], ContainsSubstring("did not end within 0.1 s, and is killed"));
}

TEST_CASE("a worker's own children end with it") {
  Launch launch("sleep 600 & echo $!", {{"nproc-per-node", "1"}, {"log-line-prefix-template", ""}});
  launch.Run();
  REQUIRE(launch.out.size() == 1);
  CHECK(EndsSoon(launch.out[0]));
}

TEST_CASE("a bound worker runs on its cores alone") {
  Launch launch("nproc", {{"nproc-per-node", "1"}});
  launch.plan.workers[0].command.cores = {ProbeMachine().cores.back()};
  launch.plan.workers[0].command.environment.erase("OMP_NUM_THREADS");  // nproc would obey it.
  launch.Run();
  CHECK(launch.out == Strings{"[rank0]: 1"});
}

TEST_CASE("a program that cannot start is an error") {
  Launch launch("exec sleep 600", {});
  launch.plan.workers[1].command.program = "/no/such/worker";
  CHECK_THROWS_WITH(launch.Run(), "cannot start /no/such/worker: No such file or directory");
}

}  // namespace
}  // namespace tessera
