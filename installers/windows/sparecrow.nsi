; A per-user installer that needs no admin rights. /S installs or uninstalls silently; the uninstaller
; also takes /SANDBOX and /DATA.
!if /FileExists "${NSISDIR}/Stubs/lzma_solid-amd64-unicode"
  Target amd64-unicode
!else
  Target x86-unicode
!endif
SetCompressor /SOLID lzma
RequestExecutionLevel user
ManifestDPIAware true
Name SpareCrow
SpaceTexts none
BrandingText "SpareCrow ${VERSION}"
OutFile "${INSTALLER}"
; InstallDir is not configurable, because the autostart entry and agent hooks contain the executables' absolute paths.
InstallDir "$LOCALAPPDATA\Programs\SpareCrow"

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include Sections.nsh

!define CLI "$INSTDIR\sparecrow.exe"
!define TRAY "$INSTDIR\sparecrow-desktop.exe"
!define UNINSTALLER "$INSTDIR\uninstall-sparecrow.exe"
!define SHORTCUT "$SMPROGRAMS\SpareCrow.lnk"
!define UNINSTALL_KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\SpareCrow"

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_WELCOMEPAGE_TEXT "SpareCrow spends Claude quota that would expire on coding tasks that you queue.$\n$\nIt is installed for you alone, and needs no admin rights. It uses your own Claude Code, git, and Docker or Podman.$\n$\nIf SpareCrow is running, its task is paused and resumes afterwards."
!insertmacro MUI_PAGE_WELCOME
!insertmacro MUI_PAGE_INSTFILES
!define MUI_FINISHPAGE_TEXT "SpareCrow is in the Start menu. In a new terminal, the command is sparecrow."
!define MUI_FINISHPAGE_RUN "${TRAY}"
!insertmacro MUI_PAGE_FINISH
!define MUI_COMPONENTSPAGE_NODESC
!define MUI_PAGE_HEADER_TEXT "Uninstall SpareCrow"
!define MUI_PAGE_HEADER_SUBTEXT "Choose what to remove."
!define MUI_COMPONENTSPAGE_TEXT_TOP "What you leave unticked is kept for a later install. Your repositories, and the branches that SpareCrow made in them, are never touched."
!define MUI_COMPONENTSPAGE_TEXT_COMPLIST "Remove:"
!insertmacro MUI_UNPAGE_COMPONENTS
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

; Runs the CLI without a console window, and stores its exit code in $0.
!macro RunCli arguments
  nsExec::ExecToLog '"${CLI}" ${arguments}'
  Pop $0
!macroend

; Windows denies write access to a running executable, so poll until it can be opened.
!macro WaitForExit program
  StrCpy $1 0
  ${DoWhile} ${FileExists} "${program}"
    ClearErrors
    FileOpen $2 "${program}" a
    ${IfNot} ${Errors}
      FileClose $2
      ${Break}
    ${EndIf}
    Sleep 500
    IntOp $1 $1 + 1
    ${If} $1 > 30
      ${IfNot} ${Cmd} `MessageBox MB_RETRYCANCEL "SpareCrow is still running. Quit it, and end any sparecrow command." /SD IDCANCEL IDRETRY`
        Abort "SpareCrow is still running."
      ${EndIf}
      StrCpy $1 0
    ${EndIf}
  ${Loop}
!macroend

!macro RemovePrograms
  !insertmacro WaitForExit "${TRAY}"
  !insertmacro WaitForExit "${CLI}"
  !insertmacro WaitForExit "$INSTDIR\scrow.exe"
  Delete "${TRAY}"
  Delete "${CLI}"
  Delete "$INSTDIR\scrow.exe"
  RMDir /r "$INSTDIR\_internal"
!macroend

Section
  StrCpy $R0 "not running"
  ${If} ${FileExists} "${CLI}"
    !insertmacro RunCli "daemon stop --json"
    StrCpy $R0 $0
  ${EndIf}
  !insertmacro RemovePrograms

  SetOutPath "$INSTDIR"
  File /r "${FROZEN_DIRECTORY}\*"
  File /oname=LICENSE.txt "${LICENSE}"
  CopyFiles /SILENT "${CLI}" "$INSTDIR\scrow.exe"
  WriteUninstaller "${UNINSTALLER}"
  CreateShortcut "${SHORTCUT}" "${TRAY}"
  !insertmacro RunCli "--installer-path add"
  ${If} $0 != 0
    MessageBox MB_ICONEXCLAMATION "The PATH could not be changed. Add $INSTDIR to PATH manually." /SD IDOK
  ${EndIf}

  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayName SpareCrow
  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayVersion "${VERSION}"
  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayIcon "${TRAY}"
  WriteRegStr HKCU "${UNINSTALL_KEY}" InstallLocation "$INSTDIR"
  WriteRegStr HKCU "${UNINSTALL_KEY}" UninstallString '"${UNINSTALLER}"'
  WriteRegStr HKCU "${UNINSTALL_KEY}" QuietUninstallString '"${UNINSTALLER}" /S'
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoModify 1
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoRepair 1

  ${If} $R0 == 0
    Exec '"${TRAY}"'
  ${EndIf}
SectionEnd

; The two optional sections run first and collect the last section's flags in $R0.
Section /o "un.The sandbox: images, volumes, its login" SANDBOX
  StrCpy $R0 "$R0 --sandbox"
SectionEnd

Section /o "un.Your settings, queue, history and secrets" DATA
  StrCpy $R0 "$R0 --data"
SectionEnd

Section "un.The app, start at login and agents' hooks"
  SectionIn RO
  !insertmacro RunCli "uninstall --yes$R0"
  ${If} $0 != 0
    SetDetailsView show
    ${IfNot} ${Cmd} `MessageBox MB_YESNO|MB_DEFBUTTON2 "The clean-up failed; see the details. Remove the app anyway?" /SD IDYES IDYES`
      Abort "The app was not removed."
    ${EndIf}
  ${EndIf}
  !insertmacro RunCli "--installer-path remove"
  !insertmacro RemovePrograms
  Delete "${SHORTCUT}"
  Delete "$INSTDIR\LICENSE.txt"
  Delete "${UNINSTALLER}"
  RMDir "$INSTDIR"
  DeleteRegKey HKCU "${UNINSTALL_KEY}"
SectionEnd

!macro SelectIfGiven flag section
  ClearErrors
  ${GetOptions} $1 ${flag} $2
  ${IfNot} ${Errors}
    !insertmacro SelectSection ${section}
  ${EndIf}
!macroend

Function un.onInit
  ${GetParameters} $1
  !insertmacro SelectIfGiven /SANDBOX ${SANDBOX}
  !insertmacro SelectIfGiven /DATA ${DATA}
  StrCpy $R0 ""
FunctionEnd
