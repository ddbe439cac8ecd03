"""What `make gpu-compile` reads from a compiled program."""

from hlo import Module

TEXT = """
%often (x: f32[4]) -> f32[4] {
  ROOT %a = f32[4] negate(%x)
}

%seldom (x: f32[4]) -> f32[4] {
  %b = f32[4] negate(%x)
  ROOT %c = f32[4] negate(%b)
}

%step (x: f32[4]) -> f32[4] {
  %x = f32[4] parameter(0)
  %d = f32[4] all-reduce-start(%x), replica_groups={{0,1},{2,3}}, to_apply=%add
  %e = f32[4] all-reduce-done(%d)
  %f = f32[8] all-gather(%e), replica_groups=[2,2]<=[2,2]T(1,0), dimensions={0}
  ROOT %g = f32[4] conditional(%p, %e, %e), true_computation=%seldom, false_computation=%often, metadata={}
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %h = f32[4] fusion(%x), kind=kLoop, calls=%often
  ROOT %i = f32[4] while(%h), condition=%c, body=%step, backend_config={"known_trip_count":{"n":"16"}}
}
"""


def test_kernels_are_counted_by_the_step_and_collectives_keep_their_groups():
    assert (Module(TEXT, loop_only=True).n_kernels, Module(TEXT).n_kernels) == (3, 1 + 16 * 3)
    assert Module(TEXT).collectives == [("all-reduce", [[0, 1], [2, 3]]), ("all-gather", [[0, 2], [1, 3]])]
