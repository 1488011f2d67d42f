"""Numba's compiler, without the work whose results no kernel uses.

Numba takes each function that a kernel calls, its own included, all the way to machine code,
although the caller links only LLVM's form of it. Like the cache, this module uses private
interfaces of Numba, which `tests/jit/test_cache.py` lists. It is imported with Numba, at the first
call of a kernel.
"""

from typing import Any

from numba.core import codegen, compiler, environment
from numba.core.types.misc import unliteral


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Whatever is compiled on behalf of a kernel gets a `_LazyLibrary`, and no other code does."""

    def compile_extra(self, func: Any) -> Any:
        generator = self.state.targetctx.codegen()
        if generator._library_class is _LazyLibrary:
            return super().compile_extra(func)
        set_env, is_emitted = generator.set_env, generator._engine.is_symbol_defined
        # Numba's lock keeps other threads from compiling meanwhile.
        generator._library_class = _LazyLibrary
        generator.set_env = lambda name, env: is_emitted(name) and set_env(name, env)
        try:
            return super().compile_extra(func)
        finally:
            del generator._library_class, generator.set_env


class _LazyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Becomes machine code only when the address of one of its functions is asked for."""

    _is_pending = False

    def _optimize_functions(self, ll_module: Any) -> None:
        # Numba also sets up its passes for each mere declaration, and most functions are those.
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        if self._shared_module is None:
            self._finalized = self._is_pending = True
        else:
            # It comes from the cache, with its machine code.
            super()._finalize_final_module()

    def get_pointer_to_function(self, name: str) -> Any:
        self._ensure_finalized()
        if self._is_pending and any(each.name == name for each in self._final_module.functions):
            self._is_pending = False
            super()._finalize_final_module()
            # Until now, the environments of its callees had no address to be stored at.
            for variable in self._final_module.global_variables:
                if (found := environment.lookup_environment(variable.name)) is not None:
                    self._codegen.set_env(variable.name, found)
        return super().get_pointer_to_function(name)


def ignore_constants(dispatcher: Any) -> None:
    """Compile a helper once for its arguments' types, and not again for each constant among them.

    LLVM still folds the constants, once it has inlined the helper.
    """
    resolve = dispatcher.get_call_template

    def resolve_plainly(arguments: Any, keywords: Any) -> Any:
        return resolve(tuple(map(unliteral, arguments)), keywords)

    dispatcher.get_call_template = resolve_plainly
