@echo off
rem Installs the runtime under BUILD\prefix, then builds this example against it and runs it.
rem Usage: build.bat [BUILD], by default build-register-custom-kernel at the repository's root.
setlocal
set "EXAMPLE=%~dp0."
set "ROOT=%~dp0..\.."
set "BUILD=%~f1"
if "%~1"=="" set "BUILD=%ROOT%\build-register-custom-kernel"

cmake -S "%ROOT%" -B "%BUILD%\runtime" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="%BUILD%\prefix" -DONNX_LIGHT_BUILD_PYTHON=OFF -DONNX_LIGHT_BUILD_CPU=OFF || exit /b 1
cmake --build "%BUILD%\runtime" --config Release --parallel || exit /b 1
cmake --install "%BUILD%\runtime" --config Release || exit /b 1

cmake -S "%EXAMPLE%" -B "%BUILD%" -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="%BUILD%\prefix" || exit /b 1
cmake --build "%BUILD%" --config Release || exit /b 1

rem Visual Studio's generators put the program in a folder named after the configuration.
set "PROGRAM=%BUILD%\register_custom_kernel.exe"
if exist "%BUILD%\Release\register_custom_kernel.exe" set "PROGRAM=%BUILD%\Release\register_custom_kernel.exe"
"%PROGRAM%"
