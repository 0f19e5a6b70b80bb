#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <vector>

#include "daemon/cli/job_text.h"
#include "daemon/cli/terminal.h"

namespace tessera {
namespace {

TEST_CASE("text cannot steer a terminal") {
  CHECK(Printable("caf\u00e9 \u65e5\u672c \U0001F600\ta") ==
        "caf\u00e9 \u65e5\u672c \U0001F600\ta");
  CHECK(Printable("\x1b[2J\r\n\x7f") == R"(\x1b[2J\x0d\x0a\x7f)");
  CHECK(Printable("\xc2\x9b"
                  "2J") == R"(\u009b2J)");
  // Stray, overlong, impossible and cut-off sequences.
  CHECK(Printable("\x9b \xc0\x9b \xff \xe2\x82") == R"(\x9b \xc0\x9b \xff \xe2\x82)");
  const std::string right_to_left_override = {'\xe2', '\x80', '\xae'};
  CHECK(Printable(right_to_left_override) == R"(\u202e)");
}

TEST_CASE("the progress line tells the time left, and fits its terminal") {
  v1::Job job;
  job.set_state(v1::Job::RUNNING);
  job.set_step(250);
  job.set_total_steps(1000);
  job.set_samples(250 * 4000);
  job.set_loss(0.51239);
  job.set_samples_per_second(20'000);
  const std::string figures = "step 250/1000  loss 0.5124  20.0k samples/s  2m30s left";
  CHECK(ProgressLine(job, 0) == figures);
  CHECK(ProgressLine(job, 80) == "[###---------] " + figures);
  for (int width = 56; width < 200; ++width)
    CHECK(std::ssize(ProgressLine(job, width)) < width);
}

TEST_CASE("a job's name stays in its own row") {
  std::vector<v1::Job> jobs(1);
  jobs[0].set_name("a\nj123  SUCCEEDED");
  CHECK_THAT(JobTable(jobs), Catch::Matchers::EndsWith("a\\x0aj123  SUCCEEDED\n"));
}

}  // namespace
}  // namespace tessera
