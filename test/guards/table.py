"""The guards behind docs/reliability.md, each with the test that must fail without it.

`text` occurs exactly once in `path`, and `without` takes its place. Prefer a source file to a
header, which rebuilds everything that includes it.
"""

from dataclasses import dataclass

SHM = "soft 1 netdev=lo"
TCP = "soft 1 netdev=lo link=tcp"
RXE = "rxe0 1"
SIW = "siw0 1"


@dataclass(frozen=True)
class Test:
    program: str
    cases: str  # as for Boost.Test's --run_test
    adapter: str = SHM
    environment: tuple[str, ...] = ()

    @property
    def needs_guest(self) -> bool:
        return self.adapter in (RXE, SIW)


@dataclass(frozen=True)
class Guard:
    name: str
    path: str
    text: str
    without: str
    test: Test


def behaviour(cases: str, adapter: str = SHM, *environment: str) -> Test:
    return Test("behaviour_test", cases, adapter, environment)


def faults(cases: str, adapter: str = SHM, *environment: str) -> Test:
    return Test("faults_test", cases, adapter, environment)


def soft(cases: str) -> Test:
    return Test("soft_tests", cases)


def cm(cases: str) -> Test:
    return Test("cm_test", cases)


def verbs(cases: str, adapter: str) -> Test:
    return Test("verbs_test", cases, adapter)


API = "dapl/api/"
CM = "cm/src/"
CORE = "dapl/core/"
SOFT = "dapl/device/soft/"
SUPPORT = "dapl/support/"
VERBS = "dapl/device/verbs/"

FLUSH_ORDER = behaviour("ordering/a_disconnect_flushes_in_order*")
KILLS = "deaths/work_completes_once*"
SILENCE = faults("networks/a_silent_peer*", TCP)
BAD_FRAMES = soft("frames/bad_frames*")

GUARDS = (
    # A connection ends.
    Guard("end.requests-flushed", SOFT + "link.cpp",
          "requester_.flush(fault.place.value_or(requester_.first_unacknowledged()), fault.for_us);",
          "", FLUSH_ORDER),
    Guard("end.receives-flushed", SOFT + "responder.cpp", "receiver_.flush();", "", FLUSH_ORDER),
    Guard("end.half-filled-receive-flushed", SOFT + "responder.cpp",
          "fail_receive(DAT_DTO_ERR_FLUSHED);", "", soft("frames/a_peer_that_closes_in_mid_frame*")),
    Guard("end.only-the-first-is-blamed", SOFT + "requester.cpp",
          "head_ == place ? status : DAT_DTO_ERR_FLUSHED", "status",
          soft("frames/an_error_blames_one*")),
    Guard("end.flush-before-event", CORE + "endpoint_connect.cpp",
          "queue_pair_->shut_down();", "", FLUSH_ORDER),
    Guard("end.rejected-in-its-turn", SOFT + "link.cpp", "|| !must_queue) return fail(fault);",
          "|| true) return fail(fault);", soft("rejection/*")),
    Guard("end.flushed-bind-grants-nothing", SOFT + "connection.cpp", "if (down_ && key != 0)",
          "if (false)", soft("frames/a_rebind_that_ends*")),
    Guard("end.answer-behind-a-stall", SOFT + "shared_link.cpp", "if (stalled()) {", "if (false) {",
          soft("rejection/an_answer_behind*")),
    Guard("end.answer-behind-a-pull", SOFT + "shared_link.cpp",
          "!between_frames() && frame().header.has(Header::kPull)", "false",
          soft("rejection/an_answer_behind*")),
    Guard("end.dead-device", VERBS + "port.cpp", "queue_pair.on_async_event(cause);",
          "static_cast<void>(queue_pair), static_cast<void>(cause);",
          verbs("failures/a_fatal_error*", RXE)),
    Guard("end.receive-is-whole", SOFT + "link.cpp",
          "if (!landing_.done() || fault_) break;", "if (fault_) break;",
          soft("frames/a_peer_that_closes_in_mid_frame*")),

    # A peer is killed.
    Guard("kill.heard-on-shared-memory", SOFT + "shared_link.cpp",
          "peer_end_ = peer_end_.value_or(socket_error);", "",
          faults(KILLS, SHM, "DAPPLE_TEST_KILLS=14")),
    Guard("kill.heard-on-tcp", SOFT + "tcp_link.cpp", "fail(socket_fault(error));", "",
          faults(KILLS, TCP, "DAPPLE_TEST_KILLS=14")),
    Guard("kill.heard-in-handshake", CM + "socket_manager.cpp",
          "handshake.stream_ended(input.error);", "return;",
          faults(KILLS, TCP, "DAPPLE_TEST_KILLS=14")),
    Guard("kill.heard-on-roce", CM + "socket_manager.cpp",
          "if (!connection.setup) return check_established(connection);",
          "if (!connection.setup) return;", cm("driver_tests/any_byte_end_or_reset*")),
    Guard("kill.child-hides-nothing", CM + "inheritance.cpp",
          "::pthread_atfork(nullptr, nullptr, replace_withheld_descriptors);", "",
          faults("deaths/forked_children*", TCP)),
    Guard("kill.child-keeps-no-iwarp-listener", VERBS + "iwarp/connector.cpp",
          "cm::withhold_from_children(channel->fd);", "", verbs("iwarp/a_forked_child*", SIW)),
    Guard("kill.late-receive-on-iwarp", VERBS + "queue_pair.cpp",
          "if (port_.is_soft_iwarp()) return {};", "", verbs("iwarp/a_receive_posted_just*", SIW)),
    Guard("stop.hoarder-is-evicted", VERBS + "shared_queue.cpp", "bank_.evict_hoarders();", "",
          verbs("iwarp/a_stopped_sender_that_starves*", SIW)),
    Guard("stop.own-delay-evicts-nobody", VERBS + "shared_queue.cpp", "if (gap > kLongestGap)",
          "if (false)", verbs("iwarp/time_for_which*", SIW)),
    Guard("stop.hoarder-gets-half", VERBS + "iwarp/credit_bank.cpp", "(free() + 1) / 2", "free()",
          Test("verbs_logic_test", "credit_bank/a_stopped_sender_holds_half*")),
    Guard("kill.in-mid-store", SOFT + "peer_memory.cpp", "if (neighbour_.check_dead()) return;", "",
          faults("deaths/a_peer_killed_in_mid_store*")),
    Guard("kill.process-id-outlives-it", SOFT + "peer_memory.cpp",
          "if (neighbour_.vanished()) return Reach::ended;", "",
          soft("channel/nothing_is_written_to_a_process_id*")),
    Guard("kill.exec-is-marked", CORE + "progress.cpp", "device_.on_thread_started();", "",
          soft("progress/neighbours_can_tell*")),
    Guard("kill.heard-by-an-agent", CORE + "progress.cpp", "in_agent_ = true;", "",
          behaviour("dispatchers/an_agent_that_polls*")),
    Guard("kill.heard-during-an-accept", CORE + "endpoint_connect.cpp",
          "adapter().progress().is_in_agent() ||", "",
          behaviour("dispatchers/an_agent_that_polls*")),
    Guard("kill.holding-the-inbox", SOFT + "inbox.cpp", "if (!dead || ", "if (true || ",
          soft("datagrams/a_writer_that_died*")),

    # A peer is stopped, or silent, or packets are lost.
    Guard("stop.visit-not-awaited", SOFT + "peer_memory.cpp",
          "if (!mapped && outside_system_call(", "if (false && outside_system_call(",
          soft("channel/a_visit_by_a_thread_that_is_gone*")),
    Guard("stop.full-ring-loses-nothing", SOFT + "ring.cpp",
          "std::min(position_ - offset() + lap_size_, consumed + Ring::kCapacity)",
          "position_ - offset() + lap_size_", soft("ring/a_full_ring_refuses*")),
    Guard("stop.full-socket-is-no-error", SOFT + "tcp_link.cpp",
          "if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS", "if (errno == ENOBUFS",
          faults("deaths/a_stopped_peer_blocks_no_post*", TCP)),
    Guard("silence.timeout", CM + "socket.cpp",
          "set_option(IPPROTO_TCP, TCP_USER_TIMEOUT,", "(void)(0,", SILENCE),
    Guard("silence.keepalive", CM + "socket.cpp",
          "set_option(SOL_SOCKET, SO_KEEPALIVE, 1);", "", SILENCE),
    Guard("silence.is-broken", SOFT + "socket_end.hpp",
          "if (error == 0 || error == ECONNRESET || error == EPIPE) return {};", "return {};",
          SILENCE),
    Guard("silence.slow-is-not-silent", SOFT + "link.cpp", "if (!stalled()) return;", "return;",
          faults("networks/a_peer_that_is_slow*", TCP)),
    Guard("loss.short-writes-resume", SOFT + "tcp_link.cpp",
          "frame.payload.skip(static_cast<std::uint32_t>(size - of_buffer - of_head));",
          "frame.payload.skip(payload);", faults("networks/five_percent_loss*", TCP)),

    # Storms and strays.
    Guard("storm.full-evd-holds-back", CORE + "service_point.cpp",
          "return cm::Admission::later;", "return cm::Admission::refused;",
          faults("resources/a_storm*")),
    Guard("storm.backlog", CM + "socket.cpp",
          "::listen(descriptor_, std::numeric_limits<std::uint16_t>::max())",
          "::listen(descriptor_, 128)", cm("load_tests/the_backlog*")),
    Guard("storm.early-client", CM + "dialing.cpp",
          "if (next >= dial.expiry || ", "if (!other_port_is_next || ",
          behaviour("connections/a_client_that_starts_just_before*")),
    Guard("stray.split-handshake", CM + "wire.cpp",
          "if (input.size() < start + length) return verdict(Status::incomplete);", "",
          cm("listening_tests/request_and_ready_may_be_split*")),
    Guard("stray.garbage", CM + "wire.cpp",
          "if (expect == Expect::request) return operation == Operation::request;",
          "if (expect == Expect::request) return true;", cm("listening_tests/strays_are_dropped*")),
    Guard("stray.old-version", CM + "wire.cpp",
          "if (prefix.version.value() < kOldestVersion) return verdict(Status::old_version);", "",
          cm("listening_tests/unusable_requests*")),
    Guard("stray.long-private-data", CM + "wire.cpp",
          "if (length > max_private_data(result.header.version))", "if (false)",
          cm("listening_tests/unusable_requests*")),
    Guard("stray.idle-sockets-bounded", CM + "listening.cpp",
          "if (unread_.size() > limits_.max_unread) make_room();", "",
          cm("listening_tests/a_thousand_idle_sockets*")),
    Guard("stray.request-deadline", CM + "listening.cpp",
          "reactor_.set(slow->setup->alarm, Clock::now() + limits_.message_time, slow->token());",
          "", cm("listening_tests/a_request_has_a_deadline*")),
    Guard("stray.ready-deadline", CM + "listening.cpp",
          "reactor_.set(setup.alarm, Clock::now() + limits_.ready_time, connection.token());", "",
          cm("listening_tests/the_consumer_has_no_deadline*")),
    Guard("stray.queue-bounded", CM + "listening.cpp",
          "return queued < limits_.max_queued;", "return true;",
          cm("listening_tests/waiting_for_room_is_bounded*")),
    Guard("stray.queue-deadline", CM + "listening.cpp", "limits_.queue_time",
          "std::chrono::hours(1)", cm("listening_tests/waiting_for_room_is_bounded*")),

    # A peer touches only what it was given. The target checks frames; on shared memory the
    # initiator checks its direct accesses.
    Guard("access.key", SOFT + "responder.cpp", "return grant != nullptr && grant->allows(",
          "return grant == nullptr || grant->allows(", behaviour("regions/a_wrong_key*", TCP)),
    Guard("access.range", SOFT + "responder.cpp",
          "grant->covers(frame.target.address, frame.header.length)", "true",
          behaviour("regions/a_range_past_the_end*", TCP)),
    Guard("access.right", SOFT + "responder.cpp", "grant->allows(right, zone_, qpn_)",
          "grant->allows(~0U, zone_, qpn_)", behaviour("regions/a_missing_right*", TCP)),
    Guard("access.zone", SOFT + "responder.cpp", "grant->allows(right, zone_, qpn_)",
          "grant->allows(right, grant->zone, qpn_)", behaviour("regions/another_zone*", TCP)),
    Guard("access.freed", SOFT + "key_table.cpp", "entry.key = entry.parent = 0;",
          "entry.parent = 0;", behaviour("regions/a_freed_region*", TCP)),
    Guard("access.direct-range", SOFT + "peer_memory.cpp", "!grant.covers(address, length)",
          "false", behaviour("regions/a_range_past_the_end*")),
    Guard("access.direct-right", SOFT + "peer_memory.cpp",
          "writing ? Grant::kRemoteWrite : Grant::kRemoteRead", "~0U",
          behaviour("regions/a_missing_right*")),
    Guard("access.direct-zone", SOFT + "peer_memory.cpp", "peer_zone_, peer_qpn_)",
          "grant.zone, peer_qpn_)", behaviour("regions/another_zone*")),
    Guard("access.direct-freed", SOFT + "key_table.cpp",
          "home_.keys()[slot].key.store(0, std::memory_order_seq_cst);", "",
          behaviour("regions/a_freed_region*")),
    Guard("access.free-awaits-visit", SOFT + "link.cpp", "await_release(key);", "",
          soft("channel/a_visit_by_a_thread_that_is_gone*")),
    Guard("access.freed-under-a-write", SOFT + "link.cpp", "responder_.revoke(key)", "std::nullopt",
          soft("frames/a_region_freed_under_a_write*")),
    Guard("access.old-window-key", SOFT + "memory.cpp", "keys_.revoke(std::exchange(key_, key));",
          "key_ = key;", behaviour("windows/rebinding_unbinding*")),
    Guard("access.verbs-right", VERBS + "memory.cpp",
          "(access.remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0)",
          "unsigned{IBV_ACCESS_REMOTE_WRITE}", behaviour("regions/a_missing_right*", RXE)),
    Guard("corrupt.frame-type", SOFT + "frame.cpp",
          "if (header.type < FrameType::send || header.type > FrameType::error) return 0;", "",
          BAD_FRAMES),
    Guard("corrupt.frame-fields", SOFT + "frame.cpp",
          "if (!length_fits(header) || !flags_fit(header)) return 0;", "", BAD_FRAMES),
    Guard("corrupt.long-message", SOFT + "responder.cpp", "if (header.length > held_.capacity)",
          "if (false)", BAD_FRAMES),
    Guard("corrupt.long-response", SOFT + "link.cpp",
          " || work->ticket.length != frame_.header.length", "",
          soft("frames/a_response_longer_than*")),
    Guard("corrupt.ring", SOFT + "shared_link.cpp",
          "if (!record.empty() || reader_.corrupt())", "if (false)", soft("channel/a_corrupt_ring*")),
    Guard("user.owner-checked", SOFT + "shared_file.cpp", "if (status.st_uid != ::geteuid())",
          "if (false)", soft("channel/another_users_shared_file*")),
    Guard("user.file-is-private", SOFT + "shared_file.cpp",
          "::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0", "false",
          soft("channel/only_the_named_shared_file*")),

    # Misuse.
    Guard("handle.null", "dat/api/forward.hpp", "if (is_index(object)) return bad_handle(kKind);",
          "", behaviour("misuse/null_handles*")),
    Guard("handle.kind", CORE + "handle.cpp",
          "Object* enter(DAT_HANDLE handle, Kind kind) noexcept {",
          "Object* enter(DAT_HANDLE handle, Kind kind) noexcept { kind = kind_of(handle);",
          behaviour("misuse/handles_of_the_wrong_kind*")),
    Guard("handle.freed", CORE + "handle.cpp",
          "slot.kind.store(Kind::none, std::memory_order_release);", "",
          behaviour("misuse/freed_handles*")),
    Guard("handle.not-reused-at-once", CORE + "handle.cpp", "node.free_count > kQuarantinedSlots",
          "node.free_count > 0", behaviour("misuse/freed_handles*")),
    Guard("handle.zone-in-use", API + "memory_calls.cpp", "!zone.in_use()", "true",
          behaviour("adapters/a_zone_is_freed_only*")),
    Guard("handle.evd-in-use", API + "event_calls.cpp", "!dispatcher.in_use()", "true",
          behaviour("dispatchers/a_dispatcher_is_freed_only*")),
    Guard("handle.srq-in-use", API + "endpoint_calls.cpp", "!queue.in_use()", "true",
          behaviour("shared_queues/calls_check_their_arguments")),
    Guard("handle.lmr-in-use", API + "memory_calls.cpp", "!region.in_use()", "true",
          behaviour("windows/a_bound_window_can_be*")),
    Guard("waiter.evd-aborts", CORE + "dispatcher.cpp", "dismiss_waiter(failure(DAT_ABORT));", "",
          behaviour("misuse/freeing_a_dispatcher_aborts*")),
    Guard("waiter.cno-aborts", CORE + "notifier.cpp", "Notifier::~Notifier() { dismiss_waiters(); }",
          "Notifier::~Notifier() {}", behaviour("misuse/closing_the_last_adapter*")),
    Guard("signal.wait-goes-on", CORE + "waiter.cpp", "while (!woken_ && Clock::now() < deadline_)",
          "if (!woken_ && Clock::now() < deadline_)", behaviour("misuse/signals_during_a_wait*")),
    Guard("signal.progress-thread", CORE + "progress.cpp", "const cm::SignalsBlocked blocked;", "",
          behaviour("misuse/the_providers_threads*")),
    Guard("signal.manager-thread", CM + "reactor.cpp", "const SignalsBlocked blocked;", "",
          behaviour("misuse/the_providers_threads*")),
    Guard("fork.handles-invalid", CORE + "handle.cpp",
          "if (slots[i].kind.load() != Kind::none) slots[i].kind.store(Kind::none);", "",
          behaviour("misuse/a_forked_child*")),

    # Running out.
    Guard("limit.descriptors", SUPPORT + "error.cpp", "case EMFILE:", "case -1:",
          faults("resources/running_out_of_descriptors*")),
    Guard("limit.sockets", CM + "socket.cpp", "case EMFILE:", "case -1:",
          faults("resources/running_out_of_descriptors*")),
    Guard("limit.address-space", SUPPORT + "error.cpp", "case ENOMEM:", "case -1:",
          faults("resources/running_out_of_address_space*")),
    Guard("limit.file-size", SOFT + "shared_file.cpp", "size > limit.rlim_cur", "false",
          faults("resources/running_out_of_shared_memory*")),
    Guard("limit.pages-reserved", SOFT + "home.cpp", "reserve_pages(file_, offset, size);", "",
          soft("channel/shared_memory_that_cannot_be_had*")),
    Guard("limit.ring-pages-reserved", SOFT + "ring.cpp",
          "populate_pages(memory_ + lap_size_, std::size_t{lap_size_} * (kGrowth - 1))", "true",
          soft("channel/shared_memory_that_cannot_be_had*")),
    Guard("limit.locked-memory", SUPPORT + "error.cpp", "ulimit -l, ulimit -v", "ulimit -v",
          faults("resources/locked_memory*", RXE)),
    Guard("inject.failed-open-is-undone", CORE + "adapter.cpp", "delete adapter;", "",
          Test("injection_test", "injection/any_system_call*")),
    Guard("inject.failed-connect-is-undone", CM + "dialing.cpp", "discard(connection);", "",
          Test("cm_fault_test", "*")),
    Guard("inject.lost-note-breaks", VERBS + "iwarp/note_socket.cpp",
          "::shutdown(socket_.get(), SHUT_RDWR);", "",
          Test("injection_test", "injection/any_send*", SIW)),
    Guard("seccomp.falls-back-to-ring", SOFT + "shared_link.cpp",
          "case Reach::forbidden: return Route::stream;", "case Reach::forbidden:",
          behaviour("transfers/writes_of_every_size*", SHM, "DAPPLE_TEST_NO_CROSS_MEMORY=1")),
    Guard("limit.listener-does-not-spin", CM + "listening.cpp", "kPortPause{50}", "kPortPause{0}",
          cm("exhaustion_tests/*")),
    Guard("limit.file-cannot-shrink", SOFT + "shared_file.cpp", "F_SEAL_SHRINK | F_SEAL_SEAL",
          "F_SEAL_SEAL", soft("channel/only_the_named_shared_file*")),
    Guard("unprivileged.low-port", CM + "listening.cpp", "error == EACCES && ports.fallback",
          "false", cm("ports_tests/port_0_and_privileged*")),

    # These promises are kept by what the code does not do, so each row adds the fault.
    Guard("unprivileged.nothing-locked", SOFT + "memory.cpp", "key_ = keys_.add(grant_of(zone,",
          'if (::mlock(address, length) != 0) throw system_failure("locking", errno);'
          " key_ = keys_.add(grant_of(zone,", faults("resources/locked_memory*")),
    Guard("kill.leaves-no-file", SOFT + "shared_file.cpp", "grow_shared_file(file, size);",
          'grow_shared_file(file, size); if (const char* folder = ::getenv("TMPDIR"))'
          ' ::mkdir((std::string(folder) + "/" + name).c_str(), 0700);',
          faults("neighbours/a_killed_process_leaves_no_file", SHM, "TMPDIR=build")),
    Guard("exit.registry-lasts", "dat/registry/process.hpp", "~Lasting() {}",
          "~Lasting() { value.~T(); }", Test("dat_test", "safety/calls_still_work_during_exit")),
    Guard("scale.ten-thousand-peers", SOFT + "context.cpp",
          "context.next_index_ == kMaxQueuePairs", "context.next_index_ == 8192",
          Test("cpp_tests", "datagram/one_socket_serves_ten*", SHM, ("DAPL_DEVICE=" + SHM,))),

    # No wake-up or event is lost.
    Guard("wake.drain", SOFT + "link.cpp", "if (draining_) context_.poller.rouse(*this);",
          "", soft("channel/a_drain_that_begins*")),
    Guard("wake.signalled-send", SOFT + "shared_link.cpp",
          "ack_wanted_ |= header.has(Header::kWantsAck);", "",
          soft("channel/an_acknowledgement_wakes*")),
    Guard("wake.stall-is-work", SOFT + "link.cpp", "stalled() != was_stalled",
          "(was_stalled && !stalled())", soft("frames/nobody_sleeps_on_a_response*")),
    Guard("wake.late-dispatcher", CORE + "notifier.cpp", "return !waiter->wants_completions();",
          "return waiter == nullptr;", behaviour("progress/a_cno_waiter_hears*", RXE)),
    Guard("wake.event-outlives-close", CORE + "progress.cpp",
          "outlive this one.\n  run_calls(deferred_);", "",
          behaviour("progress/an_event_for_another_adapter*")),
    Guard("signal.no-sigpipe", CM + "socket.cpp", "MSG_NOSIGNAL | ", "",
          cm("driver_tests/writing_to_a_peer_that_has_gone*")),

    # Idleness and scale.
    Guard("idle.thread-sleeps", CORE + "progress.cpp", "milliseconds_until(deadline) : -1",
          "milliseconds_until(deadline) : 1", faults("resources/an_idle_process*")),
    Guard("idle.not-polled", SOFT + "poller.cpp", "task.idle_sweeps_ > kSweepsBeforeRest", "false",
          soft("poller/an_idle_task*")),
    Guard("idle.memory-given-back", SOFT + "poller.cpp", "untrimmed_.front().trim();", "",
          faults("resources/an_idle_connection_holds*")),
    Guard("cycles.wait-for-no-tick", CORE + "waiter.cpp",
          "progress_.plan_ == Progress::Plan::tick", "false", soft("progress/a_wait_for*")),
    Guard("cycles.manager-forgets", CM + "socket_manager.cpp",
          "connections_.erase(ended.connection);", "",
          cm("load_tests/cycles_leak_nothing")),
    Guard("cycles.handles-reused", CORE + "handle.cpp", "node.free_count > kQuarantinedSlots",
          "false", behaviour("misuse/a_freed_handle_is_used_again*")),

    # Last, since most of the provider includes these headers.
    Guard("access.range-wraps", SOFT + "home_layout.hpp",
          "size <= length && address - start <= length - size", "address + size <= start + length",
          behaviour("regions/a_range_that_wraps*", TCP)),
    Guard("handle.other-adapter", CORE + "object.hpp", " || slot->lock != &lock_", "",
          behaviour("misuse/handles_of_another_adapter*")),
)
