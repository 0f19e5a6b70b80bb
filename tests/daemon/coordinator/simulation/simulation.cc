#include "tests/daemon/coordinator/simulation/simulation.h"

#include <array>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "daemon/coordinator/refusal.h"
#include "tests/daemon/coordinator/sample_events.h"
#include "tests/daemon/coordinator/simulation/simulated_clients.h"
#include "tests/daemon/coordinator/simulation/simulated_coordinator.h"
#include "tests/daemon/coordinator/simulation/simulated_worker.h"

namespace tessera {
namespace {

using Time = std::chrono::milliseconds;
using enum SimulatedFault;

constexpr int kTurnsWithFaults = 70;
constexpr int kTurnsToFinish = 600;
constexpr int kHosts = 2;
constexpr int kWorkersPerHost = 2;

// Where a launcher keeps one worker running.
struct Seat {
  int rank = 0;
  std::unique_ptr<SimulatedWorker> process;
  WorkerId call = 0;  // 0 if it has none.
  bool has_just_lost_message = false;
  Time start_at{};
  Time thaw_at{};
};

struct Host {
  v1::SuperviseRequest news;
  Time cut_off_until{};
  Time down_until{};
  std::array<Seat, kWorkersPerHost> seats;
};

struct Letter {
  WorkerId call = 0;
  std::variant<v1::WorkerOrders, v1::WorkerStatus> contents;
};

// The hosts with their launchers, and the network between them and the coordinator.
class World {
 public:
  World(uint32_t seed, const Sabotage& sabotage, Tally& tally)
      : scenario_(seed, sabotage, tally),
        training_(scenario_),
        coordinator_(scenario_, {.send = [this](WorkerId call,
                                                auto orders) { Post({call, std::move(orders)}); },
                                 .hang_up = [this](WorkerId call) { HangUp(call); },
                                 .hang_up_all = [this] { HangUpAll(); }}),
        clients_(scenario_, coordinator_, training_) {
    int rank = 0;
    for (Host& host : hosts_) {
      host.news.set_launcher(NewLauncherName());
      for (Seat& seat : host.seats)
        seat.rank = rank++;
    }
  }

  void Run() {
    for (int turn = 0; turn < kTurnsWithFaults; ++turn)
      Advance(/*takes_requests=*/true);
    scenario_.StopFaults();
    for (int turn = 0; turn < kTurnsToFinish && !clients_.AreSatisfied(); ++turn)
      Advance(/*takes_requests=*/false);
    Promise(clients_.AreSatisfied(), "jobs finish once faults stop");
    clients_.CheckResults();
  }

 private:
  void Advance(bool takes_requests) {
    scenario_.now += kTurn;
    coordinator_.Advance();
    clients_.Advance(takes_requests);
    training_.Advance();
    for (Host& host : hosts_)
      Advance(host);
    while (!mail_.empty() && mail_.begin()->first <= scenario_.now)
      Deliver(std::move(mail_.extract(mail_.begin()).mapped()));
  }

  void Advance(Host& host) {
    if (scenario_.now < host.down_until) return;
    if (scenario_.Strikes(kLostHost, 10)) {
      LoseHost(host);
      return;
    }
    if (scenario_.Strikes(kCutOffHost, 10)) host.cut_off_until = After(30);
    for (Seat& seat : host.seats) {
      if (!seat.process && scenario_.now >= seat.start_at) StartProcess(host, seat, ++last_pid_);
      if (seat.process) Afflict(host, seat);
      if (seat.process && !seat.process->is_frozen()) Work(host, seat);
    }
    Supervise(host);
  }

  // Its calls stay open, as they do when the power goes.
  void LoseHost(Host& host) {
    for (Seat& seat : host.seats) {
      seat.process.reset();
      seat.call = 0;
    }
    host.news.Clear();
    host.news.set_launcher(NewLauncherName());
    host.down_until = After(40);
  }

  void StartProcess(const Host& host, Seat& seat, int pid) {
    v1::WorkerIdentity identity =
        LaunchedIdentity(host.news.launcher(), pid, seat.rank, kHosts * kWorkersPerHost);
    identity.set_incarnation(++last_incarnation_);
    seat.process = std::make_unique<SimulatedWorker>(identity, training_);
  }

  void Afflict(Host& host, Seat& seat) {
    if (scenario_.Strikes(kFrozenWorker, 6)) seat.thaw_at = After(30);
    seat.process->SetFrozen(scenario_.now < seat.thaw_at);
    if (seat.call != 0 && scenario_.Strikes(kDroppedCall, 20)) CloseCall(host, seat);
    if (!seat.process->is_frozen() && scenario_.Strikes(kSignalledWorker, 8)) {
      seat.process->logic().Leave("it received SIGTERM", scenario_.now);
    }
    if (scenario_.Strikes(kKilledWorker, 8)) EndProcess(host, seat, "was killed by SIGKILL");
  }

  void Work(Host& host, Seat& seat) {
    WorkerLogic& logic = seat.process->logic();
    logic.Observe(scenario_.now);
    if (seat.call == 0 && Reaches(host) && !Call(seat)) {
      EndProcess(host, seat, "was refused");
      return;
    }
    std::optional<v1::WorkerStatus> status = logic.NextStatus(scenario_.now);
    if (status && scenario_.sabotage.alter_status) scenario_.sabotage.alter_status(*status);
    if (!logic.exit()) {
      if (status && seat.call != 0) Post({seat.call, std::move(*status)});
      return;
    }

    if (status && seat.call != 0) Deliver({seat.call, std::move(*status)});
    if (logic.exit() == WorkerLogic::Exit::kLeft) {
      EndProcess(host, seat, "exited with 143");
    } else {
      scenario_.Count("started afresh");
      CloseCall(host, seat);
      StartProcess(host, seat, seat.process->identity().pid());
    }
  }

  // Returns false if the worker is refused.
  bool Call(Seat& seat) {
    const v1::WorkerStatus greeting = seat.process->logic().BeginCall(scenario_.now);
    seat.call = ++last_call_;
    try {
      coordinator_.Apply(WorkerJoined{seat.call, greeting.identity(), greeting.attempt()});
      return true;
    } catch (const Refusal&) {
      return false;
    }
  }

  void CloseCall(const Host& host, Seat& seat) {
    const WorkerId call = std::exchange(seat.call, 0);
    if (Reaches(host)) coordinator_.Apply(WorkerDisconnected{call});
  }

  void EndProcess(Host& host, Seat& seat, const std::string& how) {
    v1::WorkerExit& exit = *host.news.add_exits();
    exit.set_pid(seat.process->identity().pid());
    exit.set_how(how);
    exit.set_is_replaced(true);
    seat.process.reset();
    seat.start_at = After(4);
    seat.thaw_at = {};
    CloseCall(host, seat);
  }

  void Supervise(Host& host) {
    if (!Reaches(host) || scenario_.Strikes(kLostMessage, 100)) return;
    coordinator_.Apply(LauncherCalled{host.news});
    if (scenario_.Strikes(kLostReply, 100)) return;
    host.news.clear_exits();
    const v1::SuperviseResponse response = coordinator_.StuckWorkers(host.news.launcher());
    for (const v1::StuckWorker& stuck : response.stuck()) {
      for (Seat& seat : host.seats) {
        if (!seat.process || seat.process->identity().pid() != stuck.pid()) continue;
        scenario_.Count("killed by its launcher");
        EndProcess(host, seat, "was killed, since it " + stuck.how());
      }
    }
  }

  void Post(Letter letter) {
    const auto [host, seat] = EndsOf(letter.call);
    if (seat == nullptr) return;
    // A long run of losses would be a partition, which is another fault.
    seat->has_just_lost_message =
        !seat->has_just_lost_message && scenario_.Strikes(kLostMessage, 150);
    if (seat->has_just_lost_message) return;
    if (scenario_.Strikes(kRepeatedMessage, 100)) mail_.emplace(After(8), letter);
    mail_.emplace(scenario_.Strikes(kLateMessage, 200) ? After(3) : scenario_.now,
                  std::move(letter));
  }

  void Deliver(Letter letter) {
    const auto [host, seat] = EndsOf(letter.call);
    if (seat == nullptr || !Reaches(*host)) return;
    if (auto* status = std::get_if<v1::WorkerStatus>(&letter.contents)) {
      coordinator_.Apply(WorkerReported{letter.call, std::move(*status)});
    } else if (seat->process->is_frozen()) {
      mail_.emplace(scenario_.now + kTurn, std::move(letter));
    } else {
      seat->process->logic().Obey(std::get<v1::WorkerOrders>(letter.contents), scenario_.now);
    }
  }

  void HangUp(WorkerId call) {
    const auto [host, seat] = EndsOf(call);
    if (seat != nullptr) seat->call = 0;
  }

  void HangUpAll() {
    for (Host& host : hosts_) {
      for (Seat& seat : host.seats)
        seat.call = 0;
    }
  }

  std::pair<Host*, Seat*> EndsOf(WorkerId call) {
    for (Host& host : hosts_) {
      for (Seat& seat : host.seats) {
        if (seat.call == call) return {&host, &seat};
      }
    }
    return {nullptr, nullptr};
  }

  bool Reaches(const Host& host) const {
    return coordinator_.is_up() && scenario_.now >= host.cut_off_until;
  }

  Time After(int most_turns) { return scenario_.now + kTurn * (1 + scenario_.Below(most_turns)); }
  std::string NewLauncherName() { return "launcher-" + std::to_string(++last_pid_); }

  Scenario scenario_;
  TrainingModel training_;
  std::array<Host, kHosts> hosts_;
  std::multimap<Time, Letter> mail_;
  SimulatedCoordinator coordinator_;
  SimulatedClients clients_;
  int last_pid_ = 0;
  uint64_t last_incarnation_ = 0;
  WorkerId last_call_ = 0;
};

}  // namespace

void Simulate(uint32_t seed, const Sabotage& sabotage, Tally& tally) {
  World(seed, sabotage, tally).Run();
}

}  // namespace tessera
